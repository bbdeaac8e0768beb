"""Several processes that train as one large batch, on the CPU:

    torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2 examples/ddp.py

For GPUs, use "nccl" and move the model and the points to cuda:LOCAL_RANK.
"""

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

import fuzzykernels as fk


def train(rows: Tensor, group: str) -> tuple[float, Tensor]:
    """The last loss and the weights, after training on these rows of each batch."""
    torch.manual_seed(0)  # Every process generates the same batches, and takes its own rows.
    centres = torch.randn(4, 16)
    network = nn.Sequential(nn.Linear(16, 32), nn.Tanh(), nn.Linear(32, 4))
    model = DistributedDataParallel(network) if group == "world" else network
    optimiser = torch.optim.SGD(model.parameters(), lr=0.2)
    for _ in range(40):
        classes = torch.randint(4, (120,))
        views = centres[classes] + 0.5 * torch.randn(2, 120, 16)
        labels = torch.where(torch.arange(120) < 12, classes, -1)  # all in the first process

        anchor, positive = model(views[:, rows])
        # With "local", each process has a joint and a count of labels of its own.
        loss = fk.classification_loss(anchor, positive, labels[rows], group=group).total
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    return loss.item(), nn.utils.parameters_to_vector(network.parameters()).detach()


dist.init_process_group("gloo")
batch = torch.arange(120)
loss, weights = train(batch.tensor_split(dist.get_world_size())[dist.get_rank()], "world")
if dist.get_rank() == 0:
    _, alone = train(batch, "local")
    print(f"loss: {loss:.3f}")
    print(f"largest difference from one process's weights: {(weights - alone).abs().max():.1e}")
dist.destroy_process_group()
