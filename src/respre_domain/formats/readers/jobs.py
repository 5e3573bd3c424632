"""Recognising structure predictors' output by its file names.

A job is one prediction of one protein or complex. It has several models, each of which
may have a score file and a PAE file. Paths here are absolute, with `/` separators.
"""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from posixpath import basename, dirname

import numpy as np

COLABFOLD, ALPHAFOLD_2, ALPHAFOLD_DB = "ColabFold", "AlphaFold 2", "AlphaFold DB"
ALPHAFOLD_3, ALPHAFOLD_SERVER = "AlphaFold 3", "AlphaFold Server"
BOLTZ, CHAI, PROTENIX = "Boltz", "Chai", "Protenix"

#: The formats of models. Of one model in several formats, the first is read.
MODEL_EXTENSIONS = (".cif", ".bcif", ".mmcif", ".pdb")

#: Returns the names in a directory, without compression extensions such as `.gz`.
ListDirectory = Callable[[str], Collection[str]]


@dataclass(frozen=True)
class JobModel:
    """One model file of a predictor's job."""

    predictor: str
    job_directory: str
    job_name: str
    #: Distinguishes the models of a job, as in `rank_002` or `seed-1_sample-4`.
    label: str
    #: The rank in the file name, lowest first. None if the name has no rank.
    rank: int | None = None
    #: Of two files of one model, such as relaxed and unrelaxed, the lower is read.
    copy_index: int = 0
    #: Candidates for the PAE file and for the score file, in order of preference.
    pae_paths: tuple[str, ...] = ()
    score_paths: tuple[str, ...] = ()
    #: Returns this model, updated from the content of its score file.
    parse_score: Callable[["JobModel", bytes], "JobModel"] | None = None
    #: The predictor's ranking score, highest first. It takes precedence over `rank`.
    score: float = -math.inf
    #: The file's name in its directory tree or archive.
    file_name: str = ""
    #: Whether the file's own name lacks the job's, as `model.cif` does.
    has_generic_name: bool = False

    @property
    def full_name(self) -> str:
        """The job's name followed by `label`."""
        return f"{self.job_name}_{self.label}" if self.label else self.job_name


def _join_paths(directory: str, *names: str) -> tuple[str, ...]:
    return tuple(f"{directory}/{name}" for name in names)


def _contains_any(names: Collection[str], *candidates: str) -> bool:
    return any(candidate in names for candidate in candidates)


def _set_score(model: JobModel, score: float) -> JobModel:
    return model if math.isnan(score) else replace(model, score=score)


def _parse_json_score(key: str, model: JobModel, content: bytes) -> JobModel:
    return _set_score(model, float(json.loads(content)[key]))


def _match_alphafold_db(directory: str, stem: str, _: ListDirectory) -> JobModel | None:
    if not (match := re.fullmatch(r"(AF-.+)-model_(v\d+)", stem)):
        return None
    pae_name = f"{match[1]}-predicted_aligned_error_{match[2]}.json"
    pae_paths = _join_paths(directory, pae_name)
    return JobModel(ALPHAFOLD_DB, directory, stem, "", rank=0, pae_paths=pae_paths)


def _match_colabfold(directory: str, stem: str, _: ListDirectory) -> JobModel | None:
    """Match `JOB_relaxed_rank_001_...`. An unfinished job's names have no rank yet."""
    tag_pattern = r"(rank_(\d+)_(?:\w+_)?model_\d\w*|\w+_model_\d_seed_\d+)"
    if not (match := re.fullmatch(rf"(.+)_(un)?relaxed_{tag_pattern}", stem)):
        return None
    job_name, unrelaxed, tag, rank = match.groups()
    # The second name is that of ColabFold 1.4 and earlier.
    pae_names = [
        f"{job_name}_scores_{tag}.json",
        f"{job_name}_unrelaxed_{tag}_scores.json",
    ]
    if rank and int(rank) == 1:
        pae_names.append(f"{job_name}_predicted_aligned_error_v1.json")
    return JobModel(
        COLABFOLD,
        directory,
        job_name,
        label=f"rank_{rank}" if rank else tag,
        rank=int(rank) if rank else None,
        copy_index=bool(unrelaxed),
        pae_paths=_join_paths(directory, *pae_names),
    )


def _match_alphafold_2(
    directory: str, stem: str, list_directory: ListDirectory
) -> JobModel | None:
    if not (match := re.fullmatch(r"ranked_(\d+)", stem)):
        return None
    if not _contains_any(
        list_directory(directory), "ranking_debug.json", "features.pkl"
    ):
        return None
    return JobModel(
        ALPHAFOLD_2,
        directory,
        basename(directory),
        label=stem,
        rank=int(match[1]),
        score_paths=_join_paths(directory, "ranking_debug.json"),
        parse_score=_parse_alphafold_2_ranking,
        has_generic_name=True,
    )


def _parse_alphafold_2_ranking(model: JobModel, content: bytes) -> JobModel:
    """Find the PAE file, which is named after the network and not after the rank."""
    network_name = json.loads(content)["order"][model.rank]
    pae_paths = _join_paths(model.job_directory, f"pae_{network_name}.json")
    return replace(model, pae_paths=pae_paths)


def _match_alphafold_server(
    directory: str, stem: str, list_directory: ListDirectory
) -> JobModel | None:
    if not (match := re.fullmatch(r"(.+)_model_(\d+)", stem)):
        return None
    job_name, number = match.groups()
    score_name = f"{job_name}_summary_confidences_{number}.json"
    pae_name = f"{job_name}_full_data_{number}.json"
    request_name = f"{job_name}_job_request.json"
    names = list_directory(directory)
    has_side_file = _contains_any(names, score_name, pae_name, request_name)
    if not (has_side_file or job_name.startswith("fold_")):
        return None
    return JobModel(
        ALPHAFOLD_SERVER,
        directory,
        job_name,
        label=f"model_{number}",
        rank=int(number),
        pae_paths=_join_paths(directory, pae_name),
        score_paths=_join_paths(directory, score_name),
        parse_score=partial(_parse_json_score, "ranking_score"),
    )


def _match_alphafold_3(
    directory: str, stem: str, list_directory: ListDirectory
) -> JobModel | None:
    """Match `JOB_model`, which is a copy of the best sample, and each sample's model.

    A sample is `seed-1_sample-0/model`, or `seed-1_sample-0/JOB_seed-1_sample-0_model`.
    """
    if stem != "model" and not stem.endswith("_model"):
        return None
    prefix = stem.removesuffix("model")
    pae_name = f"{prefix}confidences.json"
    summary_name = f"{prefix}summary_confidences.json"
    is_sample = bool(re.fullmatch(r"seed-\d+_sample-\d+", basename(directory)))
    if is_sample:
        job_directory, label = dirname(directory), basename(directory)
        job_name = prefix.removesuffix(f"{label}_").removesuffix("_")
        job_name = job_name or _find_alphafold_3_name(job_directory, list_directory)
    else:
        job_directory, label, job_name = directory, "model", prefix.removesuffix("_")
        side_names = (pae_name, summary_name, f"{prefix}data.json")
        if not _contains_any(list_directory(directory), *side_names):
            return None
    ranking_names = (f"{job_name}_ranking_scores.csv", "ranking_scores.csv")
    return JobModel(
        ALPHAFOLD_3,
        job_directory,
        job_name or basename(job_directory),
        label,
        rank=None if is_sample else 0,
        copy_index=is_sample,
        pae_paths=_join_paths(directory, pae_name),
        # The table has full precision, and the summary two decimals.
        score_paths=_join_paths(job_directory, *ranking_names)
        + _join_paths(directory, summary_name),
        parse_score=_parse_alphafold_3_score,
        has_generic_name=not prefix,
    )


def _find_alphafold_3_name(directory: str, list_directory: ListDirectory) -> str:
    """Return the name in the job's files. The directory's may have a timestamp."""
    names = list_directory(directory)
    suffix = "_model.cif"
    job_names = [name.removesuffix(suffix) for name in names if name.endswith(suffix)]
    return job_names[0] if len(job_names) == 1 else basename(directory)


def _parse_alphafold_3_score(model: JobModel, content: bytes) -> JobModel:
    if content.lstrip().startswith(b"{"):
        return _parse_json_score("ranking_score", model, content)
    scores = {
        f"seed-{row['seed']}_sample-{row['sample']}": float(row["ranking_score"])
        for row in csv.DictReader(io.StringIO(content.decode()))
    }
    if model.rank == 0:
        model = replace(model, label=max(scores, key=scores.__getitem__))
    return _set_score(model, scores[model.label])


def _match_boltz(
    directory: str, stem: str, list_directory: ListDirectory
) -> JobModel | None:
    if not (match := re.fullmatch(r"(.+)_model_(\d+)", stem)):
        return None
    job_name, number = match.groups()
    score_name, pae_name = f"confidence_{stem}.json", f"pae_{stem}.npz"
    job_directory = directory.removesuffix(f"/predictions/{job_name}")
    side_names = (score_name, pae_name, f"plddt_{stem}.npz")
    has_side_file = _contains_any(list_directory(directory), *side_names)
    if job_directory == directory and not has_side_file:
        return None
    return JobModel(
        BOLTZ,
        job_directory,
        job_name,
        label=f"model_{number}",
        rank=int(number),
        pae_paths=_join_paths(directory, pae_name),
        score_paths=_join_paths(directory, score_name),
        parse_score=partial(_parse_json_score, "confidence_score"),
    )


def _match_chai(directory: str, stem: str, _: ListDirectory) -> JobModel | None:
    """Match the package's `pred.model_idx_0` and the server's `pred.rank_0`."""
    if not (match := re.fullmatch(r"pred\.((model_idx|rank)_(\d+))", stem)):
        return None
    tag, numbering, number = match.groups()
    job_directory, label = directory, tag
    if re.fullmatch(r"trunk_\d+", basename(directory)):
        job_directory, label = dirname(directory), f"{basename(directory)}_{tag}"
    job_name = basename(job_directory)
    if re.fullmatch(r"(?i)(chai\w?_)?(out|outputs?|results?|predictions?)", job_name):
        job_name = f"{basename(dirname(job_directory))}_{job_name}"
    return JobModel(
        CHAI,
        job_directory,
        job_name,
        label,
        rank=int(number) if numbering == "rank" else None,
        pae_paths=_join_paths(directory, f"pae.{tag}.npy", f"pae.{tag}.npz"),
        score_paths=_join_paths(directory, f"scores.{tag}.npz", f"scores.{tag}.json"),
        parse_score=_parse_chai_score,
        has_generic_name=True,
    )


def _parse_chai_score(model: JobModel, content: bytes) -> JobModel:
    is_npz = content.startswith(b"PK")
    scores = np.load(io.BytesIO(content)) if is_npz else json.loads(content)
    return _set_score(model, np.asarray(scores["aggregate_score"], float).item())


def _match_protenix(
    directory: str, stem: str, list_directory: ListDirectory
) -> JobModel | None:
    """Match `JOB/seed_1/predictions/JOB_sample_0`, formerly `JOB_seed_1_sample_0`."""
    if not (match := re.fullmatch(r"((.+?)(?:_(seed_\d+))?)_(sample_(\d+))", stem)):
        return None
    prefix, job_name, seed, sample, number = match.groups()
    score_name = f"{prefix}_summary_confidence_{sample}.json"
    pae_names = (f"{name}_full_data_{sample}.json" for name in (prefix, job_name))
    job_directory = directory
    if seed_directory := re.fullmatch(r"(.*)/(seed_\d+)/predictions", directory):
        job_directory, seed = seed_directory.groups()
    elif score_name not in list_directory(directory):
        return None
    return JobModel(
        PROTENIX,
        job_directory,
        job_name,
        label=f"{seed}_{sample}" if seed else sample,
        rank=int(number),
        pae_paths=_join_paths(directory, *pae_names),
        score_paths=_join_paths(directory, score_name),
        parse_score=partial(_parse_json_score, "ranking_score"),
    )


#: Boltz precedes the server, which a name that starts with `fold_` alone identifies.
_MATCHERS = (
    _match_alphafold_db,
    _match_colabfold,
    _match_alphafold_2,
    _match_boltz,
    _match_alphafold_server,
    _match_alphafold_3,
    _match_chai,
    _match_protenix,
)


def match_job_model(
    directory: str, stem: str, list_directory: ListDirectory
) -> JobModel | None:
    """Return the predictor's model that a structure file is, or None.

    Parameters
    ----------
    directory : str
        The absolute path of the file's directory.
    stem : str
        The file's name without its extensions.
    list_directory : callable
        Returns the names in a directory. Side files identify some predictors.
    """
    models = (match(directory, stem, list_directory) for match in _MATCHERS)
    return next(filter(None, models), None)


def find_colabfold_job_names(
    names: Collection[str], has_models: bool
) -> set[str] | None:
    """Return the names of a ColabFold directory's jobs, zipped and unfinished ones too.

    Parameters
    ----------
    names : collection of str
        The directory's files. If they lack ColabFold's citation file, None is returned.
    has_models : bool
        Whether some are models. With neither models nor zipped jobs, as after
        `--msa-only`, the set is empty, so that the alignments are inputs.
    """
    if "cite.bibtex" not in names:
        return None
    if not (has_models or any(name.endswith(".result.zip") for name in names)):
        return set()
    return {name.removesuffix(".a3m") for name in names if name.endswith(".a3m")}


def sort_job_models(models: Collection[JobModel]) -> list[JobModel]:
    """Return one job's `models`, best first, with only the preferred file of each.

    Scores decide, unless a model that has a rank in its name lacks a score.
    """
    use_scores = all(m.rank is None or m.score > -math.inf for m in models)

    def get_sort_key(model: JobModel) -> tuple[float, float, int, str]:
        rank = math.inf if model.rank is None else model.rank
        return -model.score if use_scores else 0, rank, model.copy_index, model.label

    models_by_label: dict[str, JobModel] = {}
    for model in sorted(models, key=get_sort_key):
        models_by_label.setdefault(model.label, model)
    return list(models_by_label.values())


#: A job directory's files that look like inputs but are not, by relative path.
_SIDE_FILE_PATTERNS = {
    COLABFOLD: (
        r"[^/]+_(env|all|nofilter|pair[a-z]*|)(-\w+)?/"
        r"([^/]+\.a3m|out\.tar|templates_\d+/.+)"
        r"|templates?/.+"
        r"|[^/]+_(single_repr|pair_repr|(un)?relaxed)_[^/]+\.(npy|r\d+\.pdb)"
    ),
    ALPHAFOLD_2: r"msas/.+|(un)?relaxed_model_[^/]+",
    ALPHAFOLD_DB: r"AF-[^/]+-msa_v\d+\.a3m",
    ALPHAFOLD_SERVER: r"(msas|templates)/.+",
    ALPHAFOLD_3: r"(msas|templates)/.+",
    BOLTZ: r"(msa|processed|lightning_logs)/.+",
    CHAI: r"(msas|templates)/.+|(trunk_\d+/)?(pae|pde|plddt)[._][^/]*npy",
    PROTENIX: r"msa[^/]*/.+|.+_sample_\d+_wounresol\.cif",
}
_QUERY_FILE = re.compile(r"([^/]+)\.(fasta|fa|faa|a3m)")


def is_side_file(relative_path: str, jobs: Mapping[str, Collection[str]]) -> bool:
    """Return whether a file is a job's query, alignment, template or other side file.

    Parameters
    ----------
    relative_path : str
        The file's path inside a job directory, without a compression extension.
    jobs : mapping
        By predictor, the names of its jobs in that directory.
    """
    query = _QUERY_FILE.fullmatch(relative_path)
    for predictor, job_names in jobs.items():
        if re.fullmatch(_SIDE_FILE_PATTERNS[predictor], relative_path):
            return True
        has_query_file = job_names and predictor != ALPHAFOLD_DB
        if query and has_query_file and (query[1] in job_names or query[1] == "input"):
            return True
    return False
