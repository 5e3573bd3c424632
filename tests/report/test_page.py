"""The report, in a real browser."""

import io
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import TRAINING_EXAMPLES, write_contact_maps
from matplotlib.image import imread
from playwright.sync_api import expect, sync_playwright
from predictions import (
    HOSTILE,
    format_run,
    make_complex,
    make_receptor,
    make_structure_prediction,
)

from respre_domain import Domains
from respre_domain.core.prediction import TemplateSupport
from respre_domain.report import residue_data
from respre_domain.report.page import format_report

STORED_RESULTS = Path(__file__).parents[1] / "batch"
SCRIPT_INJECTION = f"</script><script>document.title='taken'</script>\u2028{HOSTILE}"
#: WebGL is slow on a busy machine without a GPU.
TIMEOUT_MS = 120_000


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        assert not os.environ.get("CI")
        pytest.skip("needs Chromium on the PATH")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def open_report(browser, tmp_path):
    """Opens a report away from its directory. It must fetch and raise nothing."""
    context = browser.new_context(permissions=["clipboard-read", "clipboard-write"])
    context.set_default_timeout(TIMEOUT_MS)
    page, path = context.new_page(), tmp_path / "moved.html"
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", errors.append)
    page.on("console", lambda log: log.type == "error" and errors.append(log.text))

    def open_text(text, fragment=""):
        path.write_text(text, encoding="utf-8")
        page.goto(path.as_uri() + fragment)
        return page

    yield open_text
    title = page.title()
    context.close()
    assert (title, errors) == ("respre-domain report", [])
    urls = {url.split("#")[0] for url in requests if not url.startswith("data:")}
    assert urls == {path.as_uri()}


def make_report(*groups, failures=()):
    provenance = {"library": SCRIPT_INJECTION}
    return format_run(format_report, *groups, failures=failures, provenance=provenance)


@pytest.fixture(scope="module")
def long_report():
    """205 chains, of which the last five exceed the limit on encoded data."""
    limit = 200 * len(residue_data.encode_residue_data(make_receptor()))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("respre_domain.report.page.MAX_ENCODED_LENGTH", limit)
        return make_report(*(make_receptor(f"p{number}") for number in range(205)))


def make_varied_report():
    no_domain = replace(make_structure_prediction("NULL", "coil"), flags=("low_plddt",))
    doubtful = replace(make_structure_prediction("1-312", "doubtful"), confidence=0.13)
    return make_report(make_receptor(), no_domain, doubtful)


def get_names(page):
    return page.locator(".name").all_text_contents()


def get_chain_button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def get_cells(row):
    return row.locator("td").all_text_contents()


def test_report_of_a_run_sorts_filters_and_holds_its_plots(cli, tmp_path, open_report):
    directory = write_contact_maps(tmp_path / "in", 2, length=99)
    longer = write_contact_maps(tmp_path / "long", 1, length=130) / "map000.rr"
    longer.rename(directory / f"{HOSTILE}.rr")
    (directory / f"bad{HOSTILE}.rr").touch()
    cli("predict", directory, "-o", tmp_path / "out", "--save", "report,plot")
    page = open_report((tmp_path / "out" / "report.html").read_text(encoding="utf-8"))

    assert get_names(page) == [HOSTILE, "map000", "map001"]
    assert HOSTILE in page.locator("#failures").text_content()
    page.get_by_role("button", name="Residues").click()
    assert get_names(page) == ["map000", "map001", HOSTILE]
    page.get_by_label("Filter").fill("map001")
    assert page.get_by_role("status").text_content() == "1 of 3 chains"
    # The only result is closed until it is clicked.
    get_chain_button(page, "map001").click()
    page.get_by_text("Plot", exact=True).click()
    get_width = "image => image.decode().then(() => image.naturalWidth)"
    assert page.locator("img").evaluate(get_width) == 1100


def test_chain_shows_tracks_regions_and_constructs_with_hostile_names(open_report):
    families = ((SCRIPT_INJECTION,), (), ("SH2",))
    prediction = replace(make_receptor(SCRIPT_INJECTION), domain_families=families)
    sequence = prediction.target.sequence
    text = make_report(prediction, failures=[SCRIPT_INJECTION])
    assert "3Dmol.js" not in text
    page = open_report(text)
    assert page.locator(".name").text_content() == SCRIPT_INJECTION
    assert page.locator("td.families").text_content() == f"{SCRIPT_INJECTION}, SH2"
    tracks = ["boundary", "in a domain", "signal peptide", "membrane", "disorder"]
    expect(page.locator(".track:has(.curve)")).to_have_text(tracks)
    assert page.locator("img").count() == 0

    membrane = page.locator(".track", has_text="membrane").locator("path")
    is_high = "(path, x) => path.isPointInFill(new DOMPoint(x + 0.5, 0.5))"
    values = [membrane.evaluate(is_high, x) for x in (319, 320, 341, 342)]
    assert values == [False, True, True, False]

    assert page.locator(".sequence").inner_text() == sequence
    insert = page.locator(".sequence span[title^='domain 2']")
    assert insert.text_content() == sequence[110:220]
    expect(insert).to_have_css("background-color", "rgb(230, 159, 0)")
    row = page.locator(".regions tr", has_text="domain 1")
    ends = "first 28–37, last 107–116; first 218–227, last 297–306"
    assert get_cells(row)[:5] == [
        *("■ domain 1, discontinuous", "31-110_221-300", "0.90", ends),
        SCRIPT_INJECTION,
    ]
    row.get_by_role("button", name="Copy with insert").click()
    assert page.evaluate("navigator.clipboard.readText()") == sequence[30:300]

    recommended = [r for r in prediction.construct_records() if r["recommended"]]
    rows = page.locator(".constructs tbody tr").all()
    assert [get_cells(row)[1] for row in rows] == [r["chopping"] for r in recommended]
    rows[0].get_by_role("button", name="Copy construct").click()
    assert page.evaluate("navigator.clipboard.readText()") == recommended[0]["sequence"]


def test_columns_flags_and_confidences_are_explained(open_report):
    page = open_report(make_varied_report(), "#chain=receptor")
    expect(page.locator(".regions")).to_be_visible()
    assert page.locator("#chains > thead th:not([title]), th[title='']").count() == 0
    assert "pLDDT" in page.locator("td.flags abbr").get_attribute("title")
    assert page.locator(".track:has(.curve) abbr[title]").count() == 5
    headings = page.locator("th", has_text="confidence").all_text_contents()
    assert headings == ["Chain confidence", "Domain confidence", "Construct confidence"]
    badges = page.locator("td.confidence .badge")
    assert badges.all_text_contents() == ["0.810", "0.500", "0.130 low"]
    get_colours = "badges => badges.map(b => getComputedStyle(b).backgroundColor)"
    assert len(set(badges.evaluate_all(get_colours))) == 3
    first, second, _ = page.locator("td.chopping").all_text_contents()
    assert first.endswith("domain 1 is discontinuous") and second == "no domain"
    page.get_by_text("Key:").click()
    expect(page.locator("#key dt", has_text="Chain confidence")).to_be_visible()


def test_filter_finds_words_and_reports_what_was_not_predicted(open_report):
    page = open_report(make_varied_report())
    expected_names = {
        "no domain": ["coil"],
        "NULL": ["coil"],
        "discontinuous": ["receptor"],
        "low_plddt": ["coil"],
        "Low pLDDT": ["coil"],
        "structure doubt": ["doubtful"],
        "signal_peptide esm": ["receptor"],
        "not predicted": ["coil", "doubtful"],
        "membrane": ["receptor"],
    }
    for query, names in expected_names.items():
        page.get_by_label("Filter").fill(query)
        assert get_names(page) == names, query
    status = page.get_by_role("status").text_content()
    assert status == "1 of 3 chains; membrane not predicted for 2"


def test_address_keeps_the_filter_the_order_and_the_open_chain(
    open_report, long_report
):
    page = open_report(long_report)
    filter_box, panel = page.get_by_label("Filter"), page.locator(".regions")
    filter_box.press_sequentially("p17")
    get_chain_button(page, "p171").click()
    for _ in range(2):
        get_chain_button(page, "Chain").click()
    assert page.url.endswith("#filter=p17&sort=-chain_id&chain=p171")
    expect(panel).to_be_visible()

    page.reload()
    assert (filter_box.input_value(), get_names(page)[0]) == ("p17", "p179")
    expect(page.locator(".name[aria-expanded=true]")).to_have_text("p171")
    for _ in range(3):
        page.go_back()
    expect(panel).to_have_count(0)
    assert (filter_box.input_value(), get_names(page)[0]) == ("p17", "p17")
    page.go_back()
    assert (filter_box.input_value(), len(get_names(page))) == ("", 100)
    page.go_forward()
    assert (filter_box.input_value(), len(get_names(page))) == ("p17", 11)


def test_pages_turn_at_the_foot_and_rows_stay_in_view(open_report, long_report):
    page = open_report(long_report, "#chain=p199")
    expect(page.locator(".regions")).to_be_in_viewport()
    assert get_names(page)[0] == "p100"
    assert page.get_by_text("the last 5 chains have no tracks").is_visible()

    header = page.locator("#chains > thead")
    get_chain_button(page, "p199").focus()
    for _ in range(12):
        page.keyboard.press("Shift+Tab")
        focused, box = page.locator(":focus").bounding_box(), header.bounding_box()
        assert focused["y"] >= box["y"] + box["height"]

    page.locator(".pager").last.get_by_role("button", name="Next").click()
    assert get_names(page) == [f"p{number}" for number in range(200, 205)]
    assert page.get_by_role("button", name="Next").first.is_disabled()
    page.locator(".pager").last.get_by_role("button", name="Previous").click()
    expect(get_chain_button(page, "p100")).to_be_in_viewport()


def test_domains_are_numbered_where_colours_repeat(open_report):
    domains = Domains.from_cuts(500, range(50, 500, 50))
    prediction = replace(
        make_receptor(), domains=domains, domain_confidences=(), boundary_intervals={}
    )
    page = open_report(make_report(prediction))
    numbers = [str(number) for number in range(1, 11)]
    assert page.locator(".chain .bar text").all_text_contents() == numbers
    expect(page.locator(".sequence [data-number]")).to_have_count(10)


def test_structure_has_one_named_numbering(open_report):
    prediction = replace(
        make_structure_prediction("1-104,105-223", file_name="1a0j.pdb"),
        boundary_intervals={0: (0, 0), 104: (98, 110), 223: (223, 223)},
    )
    page = open_report(make_report(prediction))
    expect(page.locator(".regions th").nth(1)).to_have_text("Residues (author numbers)")
    row = page.locator(".regions tr", has_text="domain 1")
    assert get_cells(row)[1:3] == ["16-122", "first 16, last 116–129"]
    first_span = page.locator(".sequence span").first
    assert first_span.get_attribute("title") == "domain 1, 16-122"
    numbering = prediction.target.structure.numbering
    assert page.locator(".ruler text").all_text_contents() == list(numbering[49::50])
    expect(page.locator(".track", has_text="membrane")).to_contain_text("not predicted")


def test_structure_is_drawn_in_the_colours_of_its_domains(open_report):
    choppings = {"two": "1-145,146-312", "one": "1-312"}
    predictions = [make_structure_prediction(c, name) for name, c in choppings.items()]
    page = open_report(make_report(*predictions))
    for name, has_orange in (("two", True), ("one", False)):
        get_chain_button(page, name).click()
        screenshot = page.locator(".scene canvas").screenshot()
        red, _, blue = imread(io.BytesIO(screenshot))[..., :3].T
        assert (blue > red + 0.2).mean() > 0.01
        assert ((red > blue + 0.2).mean() > 0.01) == has_orange


def test_wheel_scrolls_the_page_and_the_view_can_be_reset(open_report):
    page = open_report(make_report(make_structure_prediction("1-145,146-312")))
    page.locator(".scene canvas").hover()
    initial_view, scroll_y = page.evaluate("[viewer.getView(), scrollY]")
    page.mouse.wheel(0, 60)
    page.wait_for_function("y => scrollY > y", arg=scroll_y)
    assert page.evaluate("viewer.getView()") == initial_view
    page.get_by_role("button", name="Zoom in").click()
    assert page.evaluate("viewer.getView()") != initial_view
    page.get_by_role("button", name="Reset view").click()
    assert page.evaluate("viewer.getView()") == initial_view


def test_trace_is_decoded_across_a_missing_residue(open_report):
    prediction = make_structure_prediction("NULL")
    points = prediction.target.structure.coordinates[:, 1]
    points[[0, 100]] = np.nan
    page = open_report(make_report(prediction))
    page.locator(".scene canvas").wait_for()
    decode = "encoded => decodeResidueData(encoded, 312).then(data => data.trace)"
    trace = page.evaluate(decode, residue_data.encode_residue_data(prediction))
    decoded = np.array([point or [np.nan] * 3 for point in trace])
    tolerance = 0.51 * residue_data.COORDINATE_UNIT
    np.testing.assert_allclose(decoded, points - points[1], atol=tolerance)


def test_complex_shows_its_interfaces_and_pae_from_either_chain(open_report):
    chains = make_complex(between_domains_pae=4, between_chains_pae=(30, 0))
    page = open_report(make_report(chains), "#chain=ab_B")
    rows = page.locator(".interfaces tbody tr")
    expect(rows).to_have_count(3)
    cells = get_cells(rows.first)
    assert cells[0] == "ab_A domain 1 and ab_A domain 2"
    assert cells[2:] == ["4.0 Å", "confident"]
    assert get_cells(rows.last)[2:] == ["15.0 Å", "not confident"]
    get_red = "(c, [x, y]) => c.getContext('2d').getImageData(x, y, 1, 1).data[0]"
    canvas = page.locator(".pae canvas")
    assert [canvas.evaluate(get_red, xy) for xy in ([150, 5], [5, 150])] == [255, 0]
    assert page.locator(".pae rect").count() == 3
    page.get_by_role("link", name="ab_A").first.click()
    expect(page.locator(".name[aria-expanded=true]")).to_have_text("ab_A")


def test_page_fits_narrow_screens(open_report):
    receptor = replace(
        make_receptor("sp|P00000|A_VERY_LONG_IDENTIFIER_WITHOUT_ANY_SPACE_IN_IT"),
        domain_families=(("Pkinase_Tyr",), (), ("SH2",)),
        neff=12.5,
        templates=(TemplateSupport("1abcA", "hmm", 0.4, 0.9),),
        flags=("shallow_alignment", "no_template_support"),
    )
    page = open_report(make_report(receptor, make_complex(), failures=["x" * 300]))
    page.get_by_text("Key:").click()
    get_overflow = """() => [...document.querySelectorAll("html, .scroller")]
        .map(element => element.scrollWidth - element.clientWidth)"""
    for name in (receptor.target.id, "ab_A"):
        get_chain_button(page, name).click()
        expect(page.locator(".regions")).to_be_visible()
        for width in (320, 390, 900, 901, 1271):
            page.set_viewport_size({"width": width, "height": 720})
            assert not any(page.evaluate(get_overflow)), (name, width)


def test_report_is_added_to_a_directory_of_release_0_2_0(cli, tmp_path, open_report):
    out = shutil.copytree(STORED_RESULTS / "results-0.2.0", tmp_path / "out")
    (out / "report.html").unlink()
    arguments = ("predict", TRAINING_EXAMPLES / "1adz.pdb", "-o", out)
    cli(*arguments)
    cli(*arguments, "--save", "report")
    page = open_report((out / "report.html").read_text(encoding="utf-8"))
    get_chain_button(page, "1yeb").click()
    expect(page.locator(".view")).to_contain_text("Release 0.2.0 stored no sequence")
    assert page.locator(".view .bar rect").count() > 1
    get_chain_button(page, "1adz").click()
    expect(page.locator(".scene canvas")).to_be_visible()
    assert page.locator(".curve").count() == 2
