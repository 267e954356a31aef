"""Prints the NCCL that importing PyTorch has loaded, in the words of a check's line."""

import ctypes
import os

import torch


def main() -> None:
    assert torch.distributed.is_nccl_available()
    number = ctypes.c_int()
    ctypes.CDLL("libnccl.so.2").ncclGetVersion(ctypes.byref(number))
    release = f"{number.value // 10000}.{number.value // 100 % 100}.{number.value % 100}"
    with open("/proc/self/maps", encoding="utf-8") as maps:
        folders = {os.path.dirname(line.split()[-1]) for line in maps if "/libnccl.so" in line}
    print(f"NCCL {release} from {' and '.join(folders)}")


main()
