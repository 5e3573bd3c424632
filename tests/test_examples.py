"""Thioredoxin reductase, whose NADPH domain lies inside its FAD domain."""

from helpers import ESM_DIRECTORY

from respre_domain import Domains, predict
from respre_domain.core.bundled import EXAMPLES
from respre_domain.evaluation.metrics import is_correct

TRXB = Domains.parse("1-118_246-321,119-245", 321)


def test_the_default_finds_trxb_s_inserted_domain():
    (result,) = predict(EXAMPLES / "trxb.a3m", esm_folder=ESM_DIRECTORY)
    assert is_correct(TRXB, result.domains)
    assert [len(segments) for segments in result.domains.segments] == [2, 1]


def test_fupred_finds_trxb_s_two_domains():
    (result,) = predict(EXAMPLES / "trxb.a3m", method="fupred")
    assert is_correct(TRXB, result.domains)
