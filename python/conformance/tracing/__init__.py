"""Turns a PyTorch function into a graph for reference/graph/, which derives its bounds."""
