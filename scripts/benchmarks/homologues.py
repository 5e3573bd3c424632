"""Benchmarks of `library build` and of the searches of `predict`."""

from benchmarks.measurement import make_command, measure_python, print_row
from benchmarks.synthetic_data import (
    make_random_sequences,
    mutate_sequence,
    write_choppings,
    write_fasta,
    write_profiles,
)

QUERY_COUNT, LENGTH = 4, 200
TEMPLATE_COUNT, FAMILY_COUNT = 200, 500
#: The database's unrelated sequences, and its homologues of each query.
DECOY_COUNT, HOMOLOGUE_COUNT = 20_000, 200


def time_search(settings, name, size, *options):
    """Time `predict` on the queries with `options`, against the same without."""
    queries = make_random_sequences(QUERY_COUNT, LENGTH)
    path = write_fasta(settings.temporary_directory / "queries.fasta", queries)
    out = settings.temporary_directory / "out"
    baseline = measure_python(
        settings.make_predict_command(path, "-o", out), output_directory=out
    )
    measured = measure_python(
        settings.make_predict_command(path, "-o", out, *options), output_directory=out
    )
    note = f"{(measured.seconds - baseline.seconds) / QUERY_COUNT:.2g} s more a query"
    print_row(name, size, measured, baseline, note)


def time_library(settings):
    """Time building and searching a library that has the queries' homologues."""
    originals = make_random_sequences(TEMPLATE_COUNT, LENGTH)
    templates = [mutate_sequence(text, seed) for seed, text in enumerate(originals)]
    manifest = write_choppings(
        settings.temporary_directory / "templates.tsv", templates
    )
    library, size = (
        settings.temporary_directory / "library",
        f"{TEMPLATE_COUNT} templates",
    )
    options = ["-o", library, "--device", settings.device]
    if settings.esm_folder:
        options += ["--esm-folder", settings.esm_folder]
    measured = measure_python(
        make_command("library", "build", manifest, *options), output_directory=library
    )
    note = f"{TEMPLATE_COUNT / measured.seconds:.3g} a second"
    print_row("`library build`", size, measured, note=note)
    time_search(settings, "`--library`", size, "--library", library)


def time_database(settings):
    """Time `--database` on decoys and homologues of the queries."""
    sequences = make_random_sequences(DECOY_COUNT, LENGTH)
    for query in sequences[:QUERY_COUNT]:
        sequences += [mutate_sequence(query, seed) for seed in range(HOMOLOGUE_COUNT)]
    path = write_fasta(settings.temporary_directory / "database.fasta", sequences)
    size = f"{len(sequences):,} sequences"
    time_search(settings, "`--database`", size, "--database", path)


def time_families(settings):
    """Time `--families` on synthetic profiles."""
    sequences = make_random_sequences(FAMILY_COUNT, LENGTH)
    path = write_profiles(settings.temporary_directory / "families.hmm", sequences)
    time_search(
        settings, "`--families`", f"{FAMILY_COUNT} profiles", "--families", path
    )
