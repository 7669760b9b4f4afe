import json

import ml_dtypes
import numpy
import pytest
import safetensors
import safetensors.numpy

import gpucryptfs
from conftest import DATA

STOCK_TYPES = "uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 float32 float64 complex64"
TENSORS = {name: numpy.frombuffer(DATA, name, 3003, 8).reshape(3, -1) for name in STOCK_TYPES.split()} | {
    "bool": numpy.array([True, False]),
    "scalar": numpy.array(1.5),
    "empty": numpy.zeros((2, 0)),
}
EXOTIC_TYPES = {
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
}


def put(vault, path, contents):
    with vault.open(path, "wb") as file:
        file.write(contents)


def exactly(tensors):
    return {name: (array.dtype, array.shape, array.tobytes()) for name, array in tensors.items()}


def test_loads_what_the_stock_writer_wrote(vault):
    put(vault, "model", safetensors.numpy.save(TENSORS, {"format": "np"}))
    assert exactly(vault.load_safetensors("model")) == exactly(TENSORS)
    assert exactly(vault.load_safetensors("model", names=["int8"])) == exactly({"int8": TENSORS["int8"]})
    with pytest.raises(KeyError, match="absent"):
        vault.load_safetensors("model", names=["absent"])


def test_the_stock_loader_reads_what_was_saved(vault):
    odd = {"transposed": TENSORS["int16"].T, "big-endian": numpy.arange(5, dtype=">i4")}
    vault.save_safetensors("model", TENSORS | odd, metadata={"step": "7"})
    expected = TENSORS | odd | {"big-endian": numpy.arange(5, dtype="<i4")}
    assert exactly(safetensors.numpy.load(vault.open("model").read())) == exactly(expected)


def test_types_that_numpy_lacks(vault):
    tensors = {code: numpy.frombuffer(DATA, dtype, 6) for code, dtype in EXOTIC_TYPES.items()}
    vault.save_safetensors("model", tensors)
    stock = safetensors.deserialize(vault.open("model").read())
    assert {found["dtype"]: found["data"] for _, found in stock} == {
        code: array.tobytes() for code, array in tensors.items()
    }
    assert exactly(vault.load_safetensors("model")) == exactly(tensors)


def test_shards(vault):
    vault.mkdir("model")
    shard_of = {name: f"{index % 2}.safetensors" for index, name in enumerate(TENSORS)}
    for shard in set(shard_of.values()):
        put(vault, f"model/{shard}", safetensors.numpy.save({n: TENSORS[n] for n in TENSORS if shard_of[n] == shard}))
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        put(vault, "model/index.json", json.dumps({"weight_map": shard_of}).encode(encoding))
        assert exactly(vault.load_safetensors("model/index.json")) == exactly(TENSORS)
    vault.remove("model/1.safetensors")
    assert list(vault.load_safetensors("model/index.json", names=["uint8"])) == ["uint8"]


def test_a_failed_save_leaves_nothing(vault):
    vault.mkdir("folder")
    with pytest.raises(IsADirectoryError):
        vault.save_safetensors("folder", TENSORS)
    assert vault.listdir() == ["data", "folder"]


def framed(header, data=b"1234"):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


GOOD = {"dtype": "U8", "shape": [4], "data_offsets": [0, 4]}
MALFORMED = [
    ("ends within", b""),
    ("ends within", b"\xff" * 20),
    ("not valid JSON", framed(b"{\xff")),
    ("not valid JSON", framed(b"[" * 100000)),
    ("repeated", framed(b'{"a":1,"a":1}')),
    ("not a JSON object", framed([])),
    ("not a JSON object", framed({"a": 1})),
    ("metadata", framed({"__metadata__": {"a": 1}, "a": GOOD})),
    ("unknown dtype", framed({"a": GOOD | {"dtype": []}})),
    ("valid shape", framed({"a": GOOD | {"shape": [-2, -2]}})),
    ("valid shape", framed({"a": GOOD | {"data_offsets": [4]}})),
    ("does not fit", framed({"a": GOOD | {"shape": [2**40, 2**40]}})),
    ("overlaps", framed({"a": GOOD, "b": GOOD})),
    ("but it has", framed({"a": GOOD}, b"123")),
    ("but it has", framed({"a": GOOD}, b"12345")),
]


def test_malformed_files(vault):
    for finding, contents in MALFORMED:
        put(vault, "model", contents)
        with pytest.raises(gpucryptfs.SafetensorsError, match=finding):
            vault.load_safetensors("model")


def test_pytorch(vault):
    torch = pytest.importorskip("torch")
    stock = pytest.importorskip("safetensors.torch")
    tensors = stock.load(safetensors.numpy.save({name: array for name, array in TENSORS.items() if array.size}))
    tensors |= {"bfloat16": torch.ones(3, 4, dtype=torch.bfloat16, requires_grad=True).T, "empty": torch.ones(0, 2)}
    vault.save_safetensors("model", tensors)
    expected = stock.save({name: tensor.detach().contiguous() for name, tensor in tensors.items()})
    assert stock.save(vault.load_safetensors("model", device="cpu")) == expected
