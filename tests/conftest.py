import matplotlib
import pytest
import torch
from threadpoolctl import threadpool_limits

matplotlib.use("Agg")


@pytest.fixture(autouse=True, scope="session")
def one_thread():
    """The data is small, so more threads only make the workers compete."""
    torch.set_num_threads(1)
    with threadpool_limits(1):
        yield
