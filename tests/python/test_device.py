from types import SimpleNamespace

import numpy
import pytest

import gpucryptfs
from conftest import DATA, PASSWORD


@pytest.fixture
def torch():
    module = pytest.importorskip("torch")
    if not module.cuda.is_available():
        pytest.skip("needs a GPU")
    return module


@pytest.mark.parametrize("engine", ["cpu", "auto"])
def test_a_cuda_array_is_never_taken_for_host_memory(directory, engine):
    array = numpy.zeros(100, "uint8")
    impostor = SimpleNamespace(__cuda_array_interface__=array.__array_interface__)
    with gpucryptfs.Vault(directory, PASSWORD, writable=True, engine=engine) as vault, vault.open("data", "r+") as file:
        for call in (file.read_into, file.write_from):
            with pytest.raises((gpucryptfs.GpuError, ValueError), match="CPU engine" if engine == "cpu" else "GPU"):
                call(impostor)
        assert not array.any()
        assert file.read() == DATA


def test_reads_follow_the_callers_stream(vault, torch):
    with torch.cuda.stream(torch.cuda.Stream()):
        tensor = torch.empty(len(DATA), dtype=torch.uint8, device="cuda")
        torch.cuda._sleep(10**9)
        tensor.fill_(1)
        assert vault.read_into("data", tensor, 5) == len(DATA) - 5
        assert tensor.cpu().numpy().tobytes() == DATA[5:] + b"\1" * 5


def test_checkpoints_on_the_last_card(vault, torch):
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    tensors = {str(size): torch.randn(size, device=device).bfloat16() for size in (0, 1, 2032, 3_000_001)}
    vault.save_safetensors("model", tensors)
    for place in ("cpu", device):
        loaded = vault.load_safetensors("model", device=place)
        assert all(torch.equal(loaded[name], tensor.to(place)) for name, tensor in tensors.items())
    assert torch.cuda.current_device() == 0
