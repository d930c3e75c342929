import pytest
from conformance.check import workers


@pytest.fixture(autouse=True)
def no_earlier_failures(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def sent(monkeypatch):
    """Kernels are sent to a worker, as with a GPU."""
    monkeypatch.setattr(workers, "can_fork", lambda: False)


@pytest.fixture(params=["forked", "sent"] if workers.can_fork() else ["sent"])
def either_way(request):
    if request.param == "sent":
        request.getfixturevalue("sent")
