"""The tracer on machine code with known answers, and the command on the real kernels."""

import importlib.util
import json
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from parity import emulated

from fuzzykernels.backends import native
from fuzzykernels.bench.cases import Case
from tools.gpu_model import model, recording, sass, sources, tracer
from tools.gpu_model.threads import Launch, TraceError

ROOT = Path(__file__).parents[2]
needs_cuda_modules = pytest.mark.skipif(
    native.cuda_module is None or not emulated.module() or not importlib.util.find_spec("triton"),
    reason="needs nvcc's module, the emulated one and Triton's cuobjdump",
)

# R0 is the thread's number, R1 its block's, and R2 and R3 hold the first argument.
PROLOGUE = "S2R R0, SR_TID.X; S2R R1, SR_CTAID.X; LDC.64 R2, c[0x0][0x210];"
STORE_R4 = "IMAD.WIDE R10, R0, 0x4, R2; STG.E desc[UR4][R10.64], R4;"


def run(listing, tensor, blocks=1, threads=32):
    code = sass.parse(f"{PROLOGUE} {listing} EXIT;".replace(";", ";\n"))
    arguments = struct.pack("P", tensor.data_ptr())
    launch = Launch(
        sass.Kernel("test", code, stack_bytes=8), (blocks, 1, 1), threads, 8192, arguments
    )
    return model.launch_figures(tracer.trace(launch, {tensor.data_ptr(): tensor.nbytes}))


def words(count=1024):
    return torch.zeros(count, dtype=torch.int32)


def test_a_warp_loops_as_long_as_its_last_thread_and_then_converges():
    out = words(64)
    listing = """BSSY B0, 0x80; VIADD R4, R4, 0x1; ISETP.LT.AND P0, PT, R4, R0, PT; @P0 BRA 0x40;
        BSYNC B0;"""
    opcodes = run(listing + STORE_R4, out, threads=64)["opcodes"]
    assert out.tolist() == [1, *range(1, 64)]
    assert (opcodes["VIADD"], opcodes["STG"]) == (31 + 63, 2)


def test_threads_wait_for_those_in_a_subroutine():
    out = words(32)
    listing = f"""BSSY B0, 0x90; ISETP.LT.AND P0, PT, R0, 0x10, PT; @P0 BRA 0x80; MOV R6, 0x80;
        CALL.REL.NOINC 0xd0; BSYNC B0; SHFL.BFLY PT, R4, R4, 0x10, 0x1f; {STORE_R4} EXIT;
        MOV R4, 0x7; RET.REL.NODEC R6 0x0;"""
    assert run(listing, out)["opcodes"]["SHFL"] == 1
    assert out.tolist() == [7] * 16 + [0] * 16


def test_a_barrier_waits_for_the_whole_block():
    out = words(64)
    listing = f"""ISETP.GE.AND P0, PT, R0, 0x20, PT; @P0 BRA 0xa0; BAR.SYNC 0x0; LDS R4, [RZ+0x400];
        {STORE_R4} EXIT; MOV R5, 0x9; STS [RZ+0x400], R5; BRA 0x50;"""
    run(listing, out, threads=64)
    assert out.tolist() == [9] * 64


@pytest.mark.parametrize(("grad_output", "stores"), [(1.0, 0), (2.0, 1)])
def test_a_loaded_value_decides_an_early_exit(grad_output, stores):
    listing = "LDG.E R4, desc[UR4][R2.64]; FSETP.NEU.AND P0, PT, R4, 1, PT; @!P0 EXIT;" + STORE_R4
    assert run(listing, torch.full((32,), grad_output))["opcodes"].get("STG", 0) == stores


@pytest.mark.parametrize(
    ("load", "stride", "share", "moved"),
    [
        ("LDG.E", 4, 1, 128),
        ("LDG.E", 8, 1 / 2, 256),
        ("LDG.E", 64, 1 / 8, 1024),
        ("LDG.E", 0, 1 / 8, 32),
        ("LDG.E.U16", 4, 1 / 2, 128),
        ("LDG.E.128", 16, 1, 512),
    ],
)
def test_sectors(load, stride, share, moved):
    figures = run(f"IMAD.WIDE R2, R0, {stride:#x}, R2; {load} R4, desc[UR4][R2.64];", words())
    assert (figures["sector_share"], figures["bytes"]) == (share, moved)


@pytest.mark.parametrize(
    ("load", "stride", "conflicts"),
    [
        ("LDS", 4, 0),
        ("LDS", 0, 0),
        ("LDS", 8, 1),
        ("LDS", 128, 31),
        ("LDS", 132, 0),
        ("LDS.U16", 2, 0),
        ("LDS.64", 8, 0),
        ("LDS.128", 16, 0),
        ("LDS.128", 32, 1),
        ("LDS.128", 144, 0),
    ],
)
def test_bank_conflicts(load, stride, conflicts):
    figures = run(f"IMAD R5, R0, {stride:#x}, RZ; {load} R8, [R5+0x400];", words())
    assert figures["conflicts_per_access"] == conflicts


def test_a_generic_pointer_reaches_shared_or_global_memory():
    values = torch.full((32,), -1, dtype=torch.int32)
    listing = """LEA R6, R0, 0x400, 0x2; STS [R6], R0; S2R R7, SR_SWINHI;
        ISETP.GE.AND P0, PT, R0, 0x10, PT; @P0 MOV R6, R2; @P0 MOV R7, R3;
        LD.E R4, desc[UR4][R6.64];"""
    run(listing + STORE_R4, values)
    assert values.tolist() == [*range(16), *[-1] * 16]


def test_each_thread_spills_to_its_own_stack():
    out = words(32)
    listing = "LDC R1, c[0x0][0x28]; VIADD R1, R1, 0xfffffff8; STL [R1+0x4], R0; LDL R4, [R1+0x4];"
    assert run(listing + STORE_R4, out)["spilled_bytes"] == 8
    assert out.tolist() == list(range(32))


def test_an_asynchronous_copy_fills_with_zeros_what_it_does_not_read():
    values = torch.arange(1, 129, dtype=torch.int32)
    listing = """IMAD.WIDE R2, R0, 0x10, R2; LEA R5, R0, 0x400, 0x4;
        ISETP.LT.AND P0, PT, R0, 0x2, PT; LDGSTS.E.BYPASS.128.ZFILL [R5], desc[UR4][R2.64+0x4], P0;
        DEPBAR.LE SB0, 0x0; LDS.128 R8, [R5]; STG.E.128 desc[UR4][R2.64], R8;"""
    assert run(listing, values)["bytes"] == 32 + 512
    assert values.tolist() == [1, 2, 3, 0, 5, 6, 7] + [0] * 121


@pytest.mark.parametrize("blocks", [1000, 50_000])
def test_a_table_that_every_block_reads_counts_once(blocks):
    listing = "IMAD.WIDE R2, R0, 0x4, R2; LDG.E R4, desc[UR4][R2.64];"
    assert run(listing, words(), blocks, 256)["bytes"] == 1024


@pytest.mark.parametrize(("blocks", "runs_whole"), [(1000, True), (50_000, False)])
def test_a_large_launch_is_sampled_and_a_small_one_runs_exactly_once(blocks, runs_whole):
    out = words(256 * blocks)
    listing = """LEA R0, R1, R0, 0x8; IMAD.WIDE R2, R0, 0x4, R2; LDG.E R4, desc[UR4][R2.64];
        VIADD R4, R4, 0x1; STG.E desc[UR4][R2.64], R4;"""
    figures = run(listing, out, blocks, 256)
    assert (figures["instructions"], figures["bytes"]) == (9 * 8 * blocks, 2 * out.nbytes)
    assert (out.min(), out.max()) == (runs_whole, 1)


@pytest.mark.parametrize(
    ("listing", "message"),
    [
        ("LDG.E R4, desc[UR4][R2.64+0x1000];", "outside every tensor"),
        ("LDG.E.128 R4, desc[UR4][R2.64+0x4];", "misaligned"),
        ("STS [RZ+0x10000], R4;", "past the block's memory"),
        ("TEX R4, R2;", "add TEX to"),
    ],
)
def test_what_cannot_be_followed_is_an_error(listing, message):
    with pytest.raises(TraceError, match=f"test at 0x30.*{message}"):
        run(listing, words())


@pytest.mark.parametrize(
    ("threads", "registers", "shared", "resident"),
    [(256, 32, 0, 8), (256, 126, 0, 2), (256, 129, 0, 1), (32, 16, 0, 32), (128, 32, 48 << 10, 4)],
)
def test_resident_blocks(threads, registers, shared, resident):
    launch = Launch(sass.Kernel("test", [], registers), (1, 1, 1), threads, shared, b"")
    assert model.resident_blocks(launch) == resident


def test_the_digest_follows_the_kernels_alone(tmp_path):
    folder = tmp_path / "csrc" / "cuda"
    folder.mkdir(parents=True)
    (folder / "a.cu").write_text("one")
    before = sources.digest(tmp_path)
    (folder / "a.pyc").write_text("cache")
    assert sources.digest(tmp_path) == before
    (folder / "a.cu").write_text("two")
    assert sources.digest(tmp_path) != before


@needs_cuda_modules
def test_the_traced_machine_code_computes_the_loss_and_its_gradients():
    case = Case("overclustering_loss", (9, 2, 20), torch.device("cpu"))
    _, results = recording.record(case, "cuda")
    for traced, expected in zip(results, case.fused("reference")(), strict=True):
        np.testing.assert_allclose(traced.detach(), expected.detach(), rtol=1e-4, atol=1e-6)


@needs_cuda_modules
def test_the_command_reports_both_backends(tmp_path):
    path, loss = tmp_path / "model.json", "temporal_ensembling_loss"
    options = ["--loss", loss, "--shape", "100x10", "--dtype", "float32", "--opcodes"]
    command = [sys.executable, "-m", "tools.gpu_model", *options, "--json", path]
    printed = subprocess.check_output(command, cwd=ROOT, text=True)
    assert printed.startswith("Calculated") and "MUFU" in printed
    stored = json.loads(path.read_text())
    assert stored["calculated"] and stored["sources"] == sources.digest()
    assert [each["backend"] for each in stored["results"]] == ["cuda", "triton"]
    for result in stored["results"]:
        assert (result["loss"], result["shape"], result["least_bytes"]) == (loss, [100, 10], 12000)
        assert 12000 <= result["bytes"] < 36000
        assert result["predicted_us"] > model.LAUNCH_US and result["instructions_per_byte"] > 0
