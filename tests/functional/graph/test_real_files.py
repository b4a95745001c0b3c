"""The files that people have: each is audited, or refused with a cause and a way out."""

import io
import json
import zipfile

import onnx
import pytest
import torch
import transformers

import splitcheck
from splitcheck.graph.archive.load import open_model
from splitcheck.report import Counts
from tests.support import archives
from tests.support.models import MODELS, export, module
from tests.support.running import audit_without_advice


def summary(report):
    return [
        (
            result.counts,
            [segment.ops for segment in result.segments],
            [(f.op, [r.code for r in f.reasons]) for f in result.fallbacks],
        )
        for result in report.models[0].results
    ]


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.xdist_group("audited")
def test_a_cuda_export_gives_its_cpu_twins_answer(name, pt2, audited, tmp_path):
    twin = archives.labelled_cuda(pt2(name), tmp_path / "twin.pt2", index=len(name) % 3)
    assert summary(audit_without_advice(twin, min_block_size=1)) == summary(audited(name))


@pytest.mark.parametrize(
    "name", ["attention_float16", "attention_bfloat16", "attention_float32", "rotary", "cache", "tied"]
)
def test_transformer_parts_are_one_engine(name, audited):
    assert audited(name).models[0].results[0].counts == Counts(1, 0)


def test_the_legacy_complex_pass_on_a_cuda_export(pt2, tmp_path):
    paths = (pt2("rotary"), archives.labelled_cuda(pt2("rotary"), tmp_path / "twin.pt2", index=1))
    cpu, cuda = (audit_without_advice(path, "stock", settings={"use_complex_decomposition": False}) for path in paths)
    assert summary(cpu) == summary(cuda)


@pytest.mark.slow
def test_a_cpu_export_is_called_one(pt2, cli):
    cuda = archives.labelled_cuda(pt2("whole"), "cuda.pt2")
    assert [cli(path, "--format", "json").model["exported_on"] for path in (pt2("whole"), cuda)] == ["cpu", "cuda:0"]
    for name in ("terminal", "markdown", "github", "html", "junit"):
        assert "This is a CPU export" in cli(pt2("whole"), "--format", name).words
    assert "CPU export" not in cli(cuda).words


def test_keyword_and_non_tensor_inputs(audited, pt2, cli):
    """Torch-TensorRT's compile() raises on the string, so the model is audited and passes no gate."""
    assert [cli(pt2("keywords"), "--min-block-size", 1, *gate).code for gate in ([], ["--max-engines", 9])] == [0, 1]
    assert [fallback.op for fallback in audited("keywords").models[0].results[0].fallbacks] == ["aten.lgamma.default"]


def test_weights_are_the_files_and_tied_ones_stay_tied(pt2):
    expected = torch.export.load(pt2("tied")).state_dict
    with open_model(pt2("tied")) as model:
        found = model.program.state_dict
        assert all(torch.equal(found[name], expected[name]) for name in expected)
        assert found["embed.weight"].data_ptr() == found["head.weight"].data_ptr()


@pytest.mark.parametrize(
    ("compression", "root"),
    [(zipfile.ZIP_DEFLATED, "model/"), (zipfile.ZIP_STORED, "a folder/inner/"), (zipfile.ZIP_STORED, "")],
)
def test_a_rezipped_archive(compression, root, pt2, audited, tmp_path):
    path = archives.write(tmp_path / "again.pt2", archives.members(pt2("thumbnailer")), compression, root)
    assert summary(audit_without_advice(path, min_block_size=1)) == summary(audited("thumbnailer"))


def test_large_compressed_weights_keep_their_values(tmp_path):
    net = torch.nn.Linear(600, 600)
    torch.export.save(module(net, torch.rand(600)), path := tmp_path / "wide.pt2")
    with open_model(archives.write(tmp_path / "again.pt2", archives.members(path), zipfile.ZIP_DEFLATED)) as model:
        assert torch.equal(model.program.state_dict["weight"], net.weight)


def test_a_hugging_face_output_class(tmp_path):
    config = transformers.BertConfig(
        vocab_size=20, hidden_size=8, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
    )
    torch.export.save(module(transformers.BertModel(config), torch.tensor([[1, 2, 3]])), path := tmp_path / "bert.pt2")
    model = splitcheck.audit(path, "stock").models[0]
    assert model.results[0].counts == Counts(1, 0)
    assert "BaseModelOutputWithPoolingAndCrossAttentions" in model.notes[0]


OPERATORS = """
import torch
from torch_tensorrt.dynamo.conversion import dynamo_tensorrt_converter

@torch.library.custom_op("shop::blur", mutates_args=())
def blur(x: torch.Tensor, radius: int, kind: str = "box") -> torch.Tensor:
    return x.clone()

blur.register_fake(lambda x, radius, kind="box": torch.empty_like(x))

@dynamo_tensorrt_converter(torch.ops.shop.blur.default, supports_dynamic_shapes=True)
def convert(ctx, target, args, kwargs, name):
    return args[0]
"""


@pytest.fixture(scope="module")
def custom(tmp_path_factory):
    """Files whose operators were registered only while they were exported."""
    folder = tmp_path_factory.mktemp("custom")
    with torch.library._scoped_library("shop", "FRAGMENT") as library:
        library.define("blur(Tensor x, int radius, str kind='box') -> Tensor")
        library.define("pick(Tensor[] xs, float? level=None) -> (Tensor, Tensor)")
        library.define("stamp(Tensor(a!) x) -> ()")
        torch.library.register_fake("shop::blur", lambda x, radius, kind="box": torch.empty_like(x), lib=library)
        torch.library.register_fake(
            "shop::pick",
            lambda xs, level=None: (xs[0].new_empty(torch.library.get_ctx().new_dynamic_size()), xs[1].sum(0)),
            lib=library,
        )
        torch.library.register_fake("shop::stamp", lambda x: None, lib=library)
        shop = torch.ops.shop
        rows = ({0: torch.export.Dim("rows", max=9)},)

        def mixed(x):
            some, total = shop.pick([shop.blur(x[:, :2], 1), shop.blur(x * 2, 2, "gauss")], 0.5)
            shop.stamp(total)
            return some * 2, total + shop.blur(torch.ones(3), 1)

        torch.export.save(
            export(lambda x: shop.blur(x + 1, 2) * 2, torch.rand(4, 3), dynamic=rows), folder / "blur.pt2"
        )
        torch.export.save(export(mixed, torch.rand(4, 3), dynamic=rows), folder / "mixed.pt2")
    return folder


def test_unregistered_operators_get_stand_ins_that_do_not_stay(custom, tmp_path):
    for path in (custom / "mixed.pt2", archives.labelled_cuda(custom / "mixed.pt2", tmp_path / "cuda.pt2")):
        model = audit_without_advice(path, "stock", min_block_size=1).models[0]
        assert {"shop.blur.default", "shop.pick.default"} <= {fallback.op for fallback in model.results[0].fallbacks}
        assert [note.split()[0] for note in model.notes] == [
            "shop.blur.default",
            "shop.pick.default",
            "shop.stamp.default",
        ]
        assert not hasattr(torch.ops.shop, "blur")


def test_import_loads_the_real_operator_and_its_converter(custom, cli, tmp_path):
    (tmp_path / "shop_ops.py").write_text(OPERATORS)
    common = (custom / "blur.pt2", "--min-block-size", 1, "--format", "json")
    assert cli(*common).model["results"][0]["engines"] == 2
    for name in ("shop_ops", "shop_ops.py"):
        model = cli(*common, "--import", name).model
        assert model["results"][0]["engines"] == 1
        assert model["notes"] == []
    assert cli(*common, "--import", "no_such_module").code == 2


def torch_saved(value, **how):
    torch.save(value, saved := io.BytesIO(), **how)
    return saved.getvalue()


def with_program(pt2, folder, change):
    return archives.edited(pt2("whole"), folder / "edited.zip", change).read_bytes()


def first_node(target):
    return lambda document: document["graph_module"]["graph"]["nodes"][0].update(target=target)


def zipped(folder, contents, **how):
    return archives.write(folder / "made.zip", contents, **how).read_bytes()


BAD_FILES = {
    "is empty": lambda pt2, folder: b"",
    "truncated": lambda pt2, folder: pt2("thumbnailer").read_bytes()[:3000],
    "git lfs pull": lambda pt2, folder: b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n",
    "torch.save checkpoint": lambda pt2, folder: torch_saved({"weight": torch.ones(2)}),
    "checkpoint": lambda pt2, folder: torch_saved({"weight": torch.ones(2)}, _use_new_zipfile_serialization=False),
    "TorchScript": lambda pt2, folder: zipped(
        folder, dict.fromkeys(["data.pkl", "constants.pkl", "code/__torch__.py"], b"")
    ),
    "ONNX": lambda pt2, folder: onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [])).SerializeToString(),
    "AOTInductor": lambda pt2, folder: zipped(
        folder, {"archive_format": b"pt2", "data/aotinductor/model/model.so": b"\x7fELF"}
    ),
    "already compiled": lambda pt2, folder: with_program(
        pt2, folder, first_node("torch.ops.tensorrt.execute_engine.default")
    ),
    "newer schema": lambda pt2, folder: with_program(
        pt2, folder, lambda document: document["schema_version"].update(major=99)
    ),
    "install that version": lambda pt2, folder: with_program(
        pt2, folder, first_node("torch.ops.aten.from_the_future.default")
    ),
    "torch 2.7 or older": lambda pt2, folder: zipped(folder, {"serialized_exported_program.json": b"{}"}, root=""),
    "Unzip it": lambda pt2, folder: zipped(folder, {"model.pt2": b"PK"}),
    "not a .pt2": lambda pt2, folder: b"<html>Sign in</html>",
}


@pytest.mark.parametrize("says", BAD_FILES)
def test_a_refusal_is_one_line_with_the_cause(says, pt2, cli, tmp_path):
    (tmp_path / "model.pt2").write_bytes(BAD_FILES[says](pt2, tmp_path))
    run = cli("model.pt2")
    assert run.code == 3
    assert run.out == ""
    assert len(run.err.splitlines()) == 1
    assert says in run.err


def test_one_bad_model_does_not_stop_the_others(pt2, cli, tmp_path):
    run = cli("missing.pt2", pt2("whole"), tmp_path, "--max-engines", 1, "--format", "json")
    assert run.code == 3
    assert [(bool(model["error"]), model["gate"]["passed"]) for model in run.json["models"]] == [
        (True, False),
        (False, True),
        (True, False),
    ]


def test_a_file_from_an_older_torch_has_no_node_names(pt2, audited, tmp_path):
    def as_older(document):
        document.update(json.loads('{"torch_version": "2.9.1", "schema_version": {"major": 8, "minor": 14}}'))
        for node in document["graph_module"]["graph"]["nodes"]:
            del node["name"]

    older = archives.edited(pt2("thumbnailer"), tmp_path / "older.pt2", as_older)
    assert summary(audit_without_advice(older, min_block_size=1)) == summary(audited("thumbnailer"))
