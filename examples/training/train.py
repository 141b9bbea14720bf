"""Data-parallel training that can be stopped at any moment, and goes on where it stopped.

It fits a small network on CPUs, over gloo. Four rules make a restart harmless:

1. SIGTERM only sets a flag. The ranks exchange their flags after every step, so all of them
   stop after the same one. A rank that left alone would break the others' next collective.
2. A stopped rank exits with 143. With 0, the Job would count its index as complete.
3. Checkpoints are also periodic, because a rank can die without warning, and they are
   replaced atomically, because it can die while it writes one.
4. A step depends only on the checkpoint, its number and the rank. So a run that was
   interrupted ends with the same weights, bit for bit, as one that was not.
"""

import hashlib
import os
import signal
import socket
import sys
import threading
import time
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.utils import parameters_to_vector

RANK = int(os.environ["RANK"])
WORLD_SIZE = int(os.environ["WORLD_SIZE"])
POD_IP = os.environ.get("POD_IP", "127.0.0.1")
STEPS = int(os.environ.get("STEPS", "600"))
CHECKPOINT_EVERY = int(os.environ.get("CHECKPOINT_EVERY", "50"))
# A pause in each step stands in for a real model's work, and leaves you time to break something.
STEP_SECONDS = float(os.environ.get("STEP_SECONDS", "0.1"))

FOLDER = Path(os.environ.get("CHECKPOINT_DIR", "/checkpoints"))  # shared by all ranks
ADDRESS = FOLDER / "address"
CHECKPOINT = FOLDER / "checkpoint.pt"
RESULT = FOLDER / "model.pt"

# How long a rank waits for the others, at the start and in each collective, before it fails.
TIMEOUT = timedelta(minutes=5)


def main():
    if RESULT.exists():
        # A restart that comes after the last step may find other ranks complete and gone.
        log("the training has already finished")
        return 0

    torch.set_num_threads(1)  # the order of a sum, and so its rounding, depends on the threads
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    join_the_others()
    step = restore(model, optimizer)

    # The handler is installed only now. Until here there was nothing to save, and SIGTERM's
    # default action also ends a rank that is blocked waiting for the others.
    terminated = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: terminated.set())
    log(f"starts at step {step} as process {os.getpid()}")

    while step < STEPS:
        # If another rank has died, a collective raises, and this rank exits with 1.
        loss = train_one_step(model, optimizer, step)
        step += 1
        stopping = on_any_rank(terminated.is_set())
        if stopping or step % CHECKPOINT_EVERY == 0:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            save(state | {"step": step}, CHECKPOINT)
        if stopping:
            log(f"stopped at step {step}")
            return 128 + signal.SIGTERM
        if step % 10 == 0:
            log(f"step {step} has loss {loss:.4f}")

    save(model.state_dict(), RESULT)
    weights = parameters_to_vector(model.parameters()).detach().numpy()
    log(f"finished with weights {hashlib.sha256(weights.tobytes()).hexdigest()}")
    return 0


def train_one_step(model, optimizer, step):
    """Learn from one batch on each rank. Returns this rank's loss."""
    # The seed names the batch, so the checkpoint needs no position of a data loader.
    generator = torch.Generator().manual_seed(step * WORLD_SIZE + RANK)
    inputs = torch.randn(64, 16, generator=generator)
    targets = inputs[:, :4].sin().sum(dim=1, keepdim=True)
    loss = torch.nn.functional.mse_loss(model(inputs), targets)
    optimizer.zero_grad()
    loss.backward()
    # Gradients are averaged by hand. DistributedDataParallel regroups them after a process's
    # first step, so it may add them in another order, and round otherwise, after a restart.
    for parameter in model.parameters():
        dist.all_reduce(parameter.grad)
        parameter.grad /= WORLD_SIZE
    optimizer.step()
    time.sleep(STEP_SECONDS)
    return loss.item()


def on_any_rank(flag):
    """Returns the same answer on every rank: whether `flag` is set on at least one."""
    votes = torch.tensor(int(flag))
    dist.all_reduce(votes)
    return bool(votes)


def restore(model, optimizer):
    """Load the checkpoint, if there is one. Returns the number of steps that it has done."""
    # Rank 0 reads for all, since a network file system may show another node an older file.
    message = [torch.load(CHECKPOINT) if RANK == 0 and CHECKPOINT.exists() else None]
    dist.broadcast_object_list(message)
    [state] = message
    if state is None:
        return 0
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    return state["step"]


def save(state, path):
    """Rank 0 writes, and the others wait, so that none exits before the file is complete."""
    if RANK == 0:
        with replacing(path) as file:
            torch.save(state, file)
    dist.barrier()


@contextmanager
def replacing(path):
    """Yields a file that takes the place of `path` once it is complete and on disk."""
    draft = path.with_suffix(".draft")
    with draft.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def join_the_others():
    """Rank 0 leaves its address on the shared volume, so the job needs no Service or DNS."""
    if RANK == 0:
        store = dist.TCPStore(POD_IP, 0, is_master=True, timeout=TIMEOUT, wait_for_workers=False)
        with replacing(ADDRESS) as file:
            file.write(f"{POD_IP} {store.port}".encode())
    else:
        store = dist.TCPStore(*address_of_rank_0(), timeout=TIMEOUT)
    dist.init_process_group("gloo", store=store, rank=RANK, world_size=WORLD_SIZE, timeout=TIMEOUT)


def address_of_rank_0():
    """Returns the file's address once it answers. After a restart it is the old pod's at first."""
    deadline = time.monotonic() + TIMEOUT.total_seconds()
    while time.monotonic() < deadline:
        try:
            host, port = ADDRESS.read_text().split()
            socket.create_connection((host, int(port)), timeout=1).close()
            return host, int(port)
        except OSError:
            time.sleep(0.2)
    raise TimeoutError(f"rank 0 did not answer at the address in {ADDRESS}; is the volume shared?")


def log(message):
    print(f"rank {RANK}: {message}", flush=True)


if __name__ == "__main__":
    exit_code = main()
    if dist.is_initialized():
        dist.destroy_process_group()
    sys.exit(exit_code)
