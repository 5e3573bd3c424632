"""Batches on a simulated GPU: where contact maps stay, and running out of memory."""

import json

import pytest
import torch
from helpers import TRAINING_EXAMPLES, make_contact_map, make_random_sequence, parse_tsv

from respre_domain import InputError, ModelError
from respre_domain.core.options import EsmSize, Method, Options
from respre_domain.core.target import Alignment, Target
from respre_domain.features.devices import describe_arithmetic
from respre_domain.inference import TargetPredictor
from respre_domain.inference.roles import CONTACT, ROLES
from respre_domain.methods.fuscore import FUscore
from respre_domain.networks.contact_model import ContactMaps, ContactModel

META = torch.device("meta")
LENGTHS = (160, 240, 180, 200)
OUT_OF_MEMORY_ERRORS = [
    torch.OutOfMemoryError("CUDA out of memory"),
    RuntimeError("MPS backend out of memory"),
]


def make_two_domain_map(length):
    return make_contact_map([0] * (length // 2) + [1] * (length // 2))


def make_output(length, device):
    secondary = torch.zeros(length, dtype=torch.long, device=device)
    return ContactMaps(make_two_domain_map(length).to(device), secondary, 50.0)


def make_targets():
    sequences = map(make_random_sequence, LENGTHS)
    return [
        Target(f"n{len(s)}", s, alignment=Alignment.from_query(s)) for s in sequences
    ]


@pytest.fixture
def alignment_directory(tmp_path):
    (directory := tmp_path / "in").mkdir()
    for target in make_targets():
        text = f">{target.id}\n{target.sequence}\n>homologue\n{target.sequence}\n"
        (directory / f"{target.id}.a3m").write_text(text)
    return directory


@pytest.fixture
def partition_batches(monkeypatch):
    """Predict maps on the meta device, whose tensors raise if they are read.

    FUscore gets equal maps on the CPU instead, and its batch sizes are recorded.
    """
    partition, batch_sizes = FUscore.partition, []

    def partition_on_cpu(fuscore, maps, coil_masks, residues):
        if maps:
            assert all(contacts.is_meta for contacts in maps)
            batch_sizes.append(len(maps))
        cpu_maps = [make_two_domain_map(len(contacts)) for contacts in maps]
        return partition(fuscore, cpu_maps, None, residues)

    def predict_on_meta(model, sequences, alignments):
        return [make_output(len(sequence), META) for sequence in sequences]

    monkeypatch.setattr(FUscore, "partition", partition_on_cpu)
    monkeypatch.setattr(
        "respre_domain.methods.fupred.count_contacts", lambda maps: list(map(len, maps))
    )
    monkeypatch.setattr(ContactModel, "predict_many", predict_on_meta)
    return batch_sizes


def test_maps_reach_fuscore_as_one_batch_on_their_device(partition_batches):
    options = Options(method=Method.FUPRED, device="cpu")
    predictions = TargetPredictor(options, keep_contacts=False)(make_targets())
    assert partition_batches == [len(LENGTHS)]
    assert [(len(p.domains), p.contacts) for p in predictions] == [(2, None)] * 4


def test_consensus_votes_on_one_batch_for_each_cutoff(partition_batches, monkeypatch):
    monkeypatch.setattr(
        "respre_domain.inference.chain_features.sparsify_contacts",
        lambda contacts: make_two_domain_map(len(contacts)),
    )
    options = Options(esm=EsmSize.SMALL, device="cpu")
    TargetPredictor(options, keep_contacts=False)(make_targets())
    assert partition_batches == [len(LENGTHS)] * 4


@pytest.mark.usefixtures("partition_batches")
def test_command_reads_maps_back_only_to_save_them(cli, tmp_path, alignment_directory):
    arguments = "predict", alignment_directory, "--method", "fupred", "--device", "cpu"
    assert cli(*arguments, "-o", tmp_path / "out", "--save", "json,report")[0] == 0
    for output_type in ("contacts", "plot"):
        with pytest.raises(NotImplementedError, match="meta tensor"):
            cli(*arguments, "-o", tmp_path / output_type, "--save", output_type)


class LimitedContactModel:
    """A contact model that raises `error` for a batch with a chain over 220."""

    def __init__(self, error):
        self.error = error

    def predict_many(self, sequences, alignments):
        if self.error and max(map(len, sequences)) > 220:
            raise self.error
        return [make_output(len(sequence), "cpu") for sequence in sequences]


def set_contact_loader(monkeypatch, load):
    spec = ROLES[CONTACT]._replace(load=lambda path, device, directory: load(device))
    monkeypatch.setitem(ROLES, CONTACT, spec)


@pytest.fixture
def gpu_predictor(monkeypatch):
    monkeypatch.setattr(
        "respre_domain.inference.predictor.resolve_device", lambda _: META
    )
    return TargetPredictor(Options(method=Method.FUPRED))


@pytest.mark.parametrize("error", OUT_OF_MEMORY_ERRORS, ids=["cuda", "mps"])
def test_chain_too_large_for_the_gpu_runs_on_the_cpu(gpu_predictor, monkeypatch, error):
    set_contact_loader(
        monkeypatch, lambda device: LimitedContactModel(device == META and error)
    )
    predictions = gpu_predictor(make_targets())
    assert [len(prediction.domains) for prediction in predictions] == [2] * 4
    assert [p.device for p in predictions] == ["meta", "cpu", "meta", "meta"]


def test_chain_too_large_for_the_cpu_gets_one_line_also_on_resuming(
    cli, tmp_path, alignment_directory, monkeypatch
):
    error = RuntimeError("DefaultCPUAllocator: can't allocate memory")
    set_contact_loader(monkeypatch, lambda device: LimitedContactModel(error))
    for _ in range(2):
        flags = "--method", "fupred", "--device", "cpu", "-o", tmp_path / "out"
        status, table, messages = cli("predict", alignment_directory, *flags)
        assert status != 0
        assert [row["chain_id"] for row in parse_tsv(table)] == ["n160", "n180", "n200"]
        assert messages.count("n240: not enough memory for 240 residues") == 1


def test_input_error_in_a_network_fails_only_its_chain(gpu_predictor, monkeypatch):
    set_contact_loader(monkeypatch, lambda _: LimitedContactModel(InputError("bad")))
    outcomes = gpu_predictor(make_targets())
    assert [isinstance(o, InputError) for o in outcomes] == [False, True, False, False]


def test_other_runtime_errors_are_raised(gpu_predictor, monkeypatch):
    set_contact_loader(monkeypatch, lambda _: LimitedContactModel(RuntimeError("bug")))
    with pytest.raises(RuntimeError, match="bug"):
        gpu_predictor(make_targets())


def test_network_too_large_for_the_gpu_names_the_remedy(gpu_predictor, monkeypatch):
    def load(device):
        raise OUT_OF_MEMORY_ERRORS[0]

    set_contact_loader(monkeypatch, load)
    with pytest.raises(ModelError, match="use --device cpu"):
        gpu_predictor(make_targets())


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--esm", "8M", "--method", "esm"], describe_arithmetic(torch.device("cpu"))),
        (["--method", "structure"], "float32"),
    ],
)
def test_json_records_the_device_and_arithmetic(cli, tmp_path, flags, expected):
    structure, out = TRAINING_EXAMPLES / "1yeb.pdb", tmp_path / "out"
    cli("predict", structure, *flags, "--device", "cpu", "-o", out, "--save", "json")
    provenance = json.loads((out / "1yeb.json").read_text())["provenance"]
    assert (provenance["device"], provenance["arithmetic"]) == ("cpu", expected)
