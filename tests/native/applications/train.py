"""Sums the ranks' numbers, counted from 1, over gloo."""

import os
import socket

import torch
import torch.distributed as dist


def main() -> None:
    dist.init_process_group("gloo")
    rank, size = dist.get_rank(), dist.get_world_size()
    number = torch.tensor([rank + 1])
    dist.all_reduce(number)
    # One write keeps the line whole among the other ranks' lines.
    os.write(1, f"result: one of {size} ranks on {socket.gethostname()} has the sum {int(number)}\n".encode())
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
