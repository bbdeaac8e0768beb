"""Lightning and Accelerate, with the losses' modules made before the processes start."""

import socket
import sys

import pytest
import torch
from parity.processes import run_together

import fuzzykernels as fk

lightning = pytest.importorskip("lightning")
pytestmark = pytest.mark.spawns


class Clusterer(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = torch.nn.Linear(5, 4)
        self.classification = fk.nn.ClassificationLoss(group="world")
        self.ensemble = fk.TemporalEnsemble(16, 4, group="world")

    def training_step(self, batch):
        images, index, labels = batch
        logits = self.layer(images)
        loss = self.classification(logits, self.layer(images.flip(1)), labels).total
        return loss + self.ensemble(logits, index, labels, 30.0).total

    def on_train_epoch_end(self):
        if self.trainer.is_global_zero:
            with torch.no_grad():
                self.classification(*torch.randn(2, 3, 4), torch.arange(3))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.5)


def fitted(processes, folder):
    model, index = Clusterer(), torch.arange(16)
    # The first process gets most of the labels.
    labels = torch.where((index % 2 == 0) | (index == 1), index // 2 % 4, -1)
    data = torch.utils.data.TensorDataset(3 * torch.randn(16, 5), index, labels)
    batches = index.view(2, 8).tolist()
    trainer = lightning.Trainer(
        accelerator="cpu",
        devices=processes,
        strategy="ddp_spawn" if processes > 1 else "auto",
        max_epochs=3,
        barebones=True,
        use_distributed_sampler=False,
        default_root_dir=folder,
    )
    trainer.fit(model, torch.utils.data.DataLoader(data, batch_sampler=Shards(batches)))
    return model.state_dict()


class Shards(list):
    """Each process's rows of the batches."""

    def __iter__(self):
        dist = torch.distributed
        rank, size = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        return (batch[rank::size] for batch in super().__iter__())

    def __reduce__(self):
        return Shards, (self[:],)


def on_loopback():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = str(server.getsockname()[1])
    interface = "lo0" if sys.platform == "darwin" else "lo"
    return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "GLOO_SOCKET_IFNAME": interface}


def test_two_processes_under_lightning_equal_one(tmp_path):
    run_together([[__file__, str(tmp_path)]], **on_loopback())
    alone, together = torch.load(tmp_path / "states.pt")
    assert alone["ensemble.counts"].tolist() == [3] * 16
    assert not torch.allclose(alone["layer.weight"], Clusterer().layer.weight, atol=0.1)
    torch.testing.assert_close(together, alone)


PREPARE = """
import os, sys
os.environ |= {"RANK": sys.argv[1], "LOCAL_RANK": sys.argv[1], "WORLD_SIZE": "2"}
import accelerate, fuzzykernels as fk
try:
    accelerate.Accelerator(cpu=True).prepare(fk.TemporalEnsemble(4, 2, group="world"))
except RuntimeError as error:
    print(error)
"""


def test_accelerate_is_told_to_leave_an_ensemble_unwrapped():
    pytest.importorskip("accelerate")
    for printed in run_together([["-c", PREPARE, rank] for rank in "01"], **on_loopback()):
        assert "keep it out of" in printed and ".to(device)" in printed


if __name__ == "__main__":
    torch.save([fitted(processes, sys.argv[1]) for processes in (1, 2)], f"{sys.argv[1]}/states.pt")
