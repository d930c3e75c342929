"""Deep networks that others wrote, at small sizes. Each builder gives a module and its example."""

import torch
from torch import nn

from support.checks import DEVICE

WIDTH = 64


class FirstResult(nn.Module):
    def __init__(self, inner, keyword=None):
        super().__init__()
        self.inner, self.keyword = inner, keyword

    def forward(self, x):
        results = self.inner(**{self.keyword: x}) if self.keyword else self.inner(x)
        return results if isinstance(results, torch.Tensor) else results[0]


def tokens():
    return torch.randn(1, 12, WIDTH)


def hugging_face(name, activation_key, usual, **sizes):
    def build(is_right):
        import transformers

        settings = sizes | {activation_key: usual if is_right else "relu" if usual != "relu" else "gelu"}
        config = transformers.AutoConfig.for_model(name, **settings, initializer_range=0.1)
        model = transformers.AutoModel.from_config(config)
        if "image_size" in sizes:
            return FirstResult(model, "pixel_values"), torch.randn(1, 3, 16, 16)
        return FirstResult(model, "inputs_embeds"), tokens()

    return build


LAYERS = {"hidden_size": WIDTH, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 128}
TEXT = LAYERS | {"vocab_size": 16, "max_position_embeddings": 32, "pad_token_id": 0}
DECODER = TEXT | {"num_key_value_heads": 2, "head_dim": 16, "use_cache": False}


def encoder(is_right):
    layer = nn.TransformerEncoderLayer(WIDTH, 4, 128, 0, "gelu" if is_right else "relu", batch_first=True)
    return FirstResult(nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)), tokens()


def recurrence(is_right):
    return FirstResult(nn.RNN(WIDTH, WIDTH, 2, "tanh" if is_right else "relu", batch_first=True)), tokens()


RESNET = {"image_size": 16, "embedding_size": 8, "hidden_sizes": [16, 32], "depths": [2, 2]}
BUILDERS = {
    "llama": hugging_face("llama", "hidden_act", "silu", **DECODER),
    "qwen3": hugging_face("qwen3", "hidden_act", "silu", **DECODER),
    "gemma2": hugging_face("gemma2", "hidden_activation", "gelu_pytorch_tanh", **DECODER),
    "phi": hugging_face("phi", "hidden_act", "gelu_new", **DECODER),
    "gpt2": hugging_face("gpt2", "activation_function", "gelu_new", **TEXT, use_cache=False),
    "gpt_neox": hugging_face("gpt_neox", "hidden_act", "gelu", **TEXT, use_cache=False),
    "bert": hugging_face("bert", "hidden_act", "gelu", **TEXT),
    "vit": hugging_face("vit", "hidden_act", "gelu", **LAYERS, image_size=16, patch_size=4),
    "resnet": hugging_face("resnet", "hidden_act", "relu", **RESNET),
    "encoder": encoder,
    "rnn": recurrence,
}


def built(name, dtype, is_right=True):
    """With the same weights whether it is right or has another activation."""
    torch.manual_seed(0)
    module, example = BUILDERS[name](is_right)
    return module.eval().requires_grad_(False).to(DEVICE, dtype), example.to(DEVICE, dtype)
