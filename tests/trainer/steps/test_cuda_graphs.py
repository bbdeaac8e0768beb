"""What a capture asks of torch, with a stand-in for CUDA. test_on_gpu.py has the real thing."""

from unittest import mock

import pytest
import torch

from fuzzykernels.trainer.steps.cuda_graph import CudaGraphs


@pytest.fixture
def cuda(monkeypatch):
    cuda = mock.MagicMock()
    cuda.get_sync_debug_mode.return_value = 1
    for context in (cuda.device, cuda.stream, cuda.graph):
        context.return_value.__exit__.return_value = False
    monkeypatch.setattr(torch, "cuda", cuda)
    monkeypatch.setattr(torch._C, "_cuda_endAllocateToPool", cuda.end_pool, raising=False)
    return cuda


def test_syncs_are_errors_only_while_the_work_is_captured(cuda):
    CudaGraphs(torch.device("cuda", 0)).capture(cuda.work)
    calls = [(name, *arguments) for name, arguments, _ in cuda.mock_calls]
    around = calls[calls.index(("work",)) - 1 :]
    assert around[:3] == [("set_sync_debug_mode", "error"), ("work",), ("set_sync_debug_mode", 1)]
    assert around[3][0] == "graph().__exit__"
    cuda.end_pool.assert_not_called()


@pytest.mark.parametrize("torch_has_ended_it", [False, True])
def test_a_failed_capture_is_undone(cuda, torch_has_ended_it):
    cuda.work.side_effect = RuntimeError("any words at all")
    cuda.end_pool.side_effect = RuntimeError("not recording") if torch_has_ended_it else None
    with pytest.raises(RuntimeError, match="any words"):
        CudaGraphs(torch.device("cuda", 1)).capture(cuda.work)
    generator = cuda.default_generators[1]
    generator.graphsafe_set_state.assert_called_once_with(generator.clone_state())
    cuda.end_pool.assert_called_once_with(1, cuda.graph_pool_handle())
    cuda.set_sync_debug_mode.assert_called_with(1)
