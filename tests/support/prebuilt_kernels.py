"""Run beside an installed wheel, with no compiler. Prints what became of its kernels as JSON."""

import json
from pathlib import Path

import torch

from modeling_elmo import ElmoConfig, ElmoModel
from modeling_elmo.ops import linear
from modeling_elmo.ops.cpu import build as cpu_build
from modeling_elmo.ops.cpu import library as cpu_library
from modeling_elmo.ops.precision import use_precision

torch.manual_seed(0)
torch.set_num_threads(2)
model, char_ids = ElmoModel(ElmoConfig.from_preset("tiny")).eval(), torch.randint(1, 99, (9, 7, 50))


def results():
    """The vectors, a gradient, and the vectors in int8."""
    vectors = model(char_ids=char_ids).last_hidden_state
    (gradient,) = torch.autograd.grad(vectors.sum(), model.token_encoder.char_cnn.embedding.weight)
    with torch.no_grad(), use_precision("int8"):
        return vectors.detach(), gradient, model(char_ids=char_ids).last_hidden_state


def openmp_runtimes():
    mapped = {line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines()}
    return sorted(path for path in mapped if Path(path).name.startswith("libgomp"))


before = openmp_runtimes()  # Other libraries, such as scikit-learn, may have brought their own.
model.double()
expected = results()
model.float()

report = {"sets": []}
for features in cpu_build.INSTRUCTION_SETS:
    if features == ("avx2", "fma", "avxvnni"):
        can_run = torch.cpu.get_capabilities().get("avx_vnni")
    else:
        can_run = set(features) <= set(cpu_library.cpu_features())
    if can_run:
        own = cpu_library.cpu_features
        cpu_library.cpu_features = linear.cpu_features = lambda features=features: features
        errors = [
            float((a - b).norm() / b.norm()) for a, b in zip(results(), expected, strict=True)
        ]
        report["sets"].append([cpu_library.kernel_status().origin, *errors])
        cpu_library.cpu_features = linear.cpu_features = own

report["openmp"] = [before, openmp_runtimes()]
report["torch"] = str(Path(torch.__file__).resolve().parent)

with (cpu_build.SOURCES / "tiles.h").open("a") as source:
    source.write("// edited\n")
cpu_library._load.cache_clear()
report["edited"] = str(cpu_library.kernel_status())
print(json.dumps(report))
