// The table of chains. Its state is the address's fragment, such as #filter=kinase&sort=-nres&page=2&chain=src.
// Every action writes the address and then calls render, so links, reloading, Back and Forward all agree.

const ROWS_PER_PAGE = 100;
// The filter matches each of these as a whole, and otherwise each word or quoted phrase separately.
const FILTER_TERM = /"([^"]+)"|\b(no domain|no known family|no template support|not predicted|signal peptide|low plddt)|([^\s",]+)/g;

const chains = readJson("rows");
for (const [index, chain] of chains.entries()) chain.index = index;
const chainsById = new Map(chains.map((chain) => [chain.chain_id, chain]));

// A table row's values together with its chain's regions, sequence and other details.
function loadDetails(chain) {
  const block = getElement("details").content.children[Math.floor(chain.index / settings.chainsPerBlock)];
  return { ...chain, ...JSON.parse(block.textContent.split("\n")[chain.index % settings.chainsPerBlock]) };
}

const { tHead: head, tBodies: [body] } = getElement("chains");
const headings = [...head.rows[0].cells].filter((heading) => {
  heading.hidden = !chains.some((chain) => chain[heading.dataset.column]);
  return !heading.hidden;
});
const filterInput = getElement("filter");

const normalizeText = (text) => replaceUnderscores(text).toLowerCase();
const parseFilter = (filter) => [...filter.toLowerCase().matchAll(FILTER_TERM)].map((match) => normalizeText(match.slice(1).find(Boolean)));

function getSearchText(chain) {
  chain.searchText ??= normalizeText([...headings.map((heading) => chain[heading.dataset.column]), chain.keywords].join("\n"));
  return chain.searchText;
}

const collator = new Intl.Collator(undefined, { numeric: true });

// `sort` is a column's name, with a minus sign before it for descending order. Empty cells come last.
function selectChains(terms, sort) {
  const matches = chains.filter((chain) => terms.every((term) => getSearchText(chain).includes(term)));
  const [column, sign] = sort.startsWith("-") ? [sort.slice(1), -1] : [sort, 1];
  for (const heading of headings) heading.removeAttribute("aria-sort");
  const heading = headings.find((heading) => heading.dataset.column === column);
  if (!heading) return matches;
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const compare = heading.classList.contains("number") ? (a, b) => a - b : collator.compare;
  return matches.sort((a, b) => !a[column] - !b[column] || sign * compare(a[column], b[column]));
}

// A search for a type of region says how many chains were never checked for it.
function formatStatus(matchCount, terms) {
  const warnings = Object.keys(settings.overlayColours).flatMap((regionType) => {
    const name = replaceUnderscores(regionType);
    if (!terms.some((term) => term.length > 2 && name.startsWith(term))) return [];
    const count = chains.filter((chain) => chain.not_predicted.includes(regionType)).length;
    return count ? [`${name} not predicted for ${count === chains.length ? "any of them" : count}`] : [];
  });
  return [`${matchCount} of ${chains.length} chains`, ...warnings].join("; ");
}

function describeChopping(chain) {
  const domains = getDomains(chain);
  if (!domains.length) return createTerm("no domain");
  const numbers = domains.filter((domain) => domain.segments.length > 1).map((domain) => domain.number);
  const subject = numbers.length > 1 ? ` domains ${numbers.join(", ")} are ` : ` domain ${numbers[0]} is `;
  return [createHtml("code", {}, chain.chopping), numbers.length > 0 && createNote(subject, createTerm("discontinuous"))];
}

function createRow(chain) {
  const flags = chain.flags.split(",").filter(Boolean).map(replaceUnderscores);
  const contents = {
    chain_id: createHtml("button", { class: "name", "aria-expanded": false }, chain.chain_id),
    chopping: [createDomainBar(chain, false), describeChopping(chain)],
    confidence: chain.confidence && createConfidenceBadge(Number(chain.confidence), chain.confidence),
    flags: flags.map((flag, index) => [index > 0 && ", ", createTerm(flag, flag.split("=")[0])]),
  };
  const cells = headings.map(({ className, dataset: { column }, textContent }) =>
    createHtml("td", { class: className, "data-label": textContent }, (contents[column] ?? chain[column]) || null),
  );
  const row = createHtml("tr", { class: "chain" }, cells);
  row.addEventListener("click", (event) => {
    const isSelecting = event.target !== contents.chain_id && !getSelection().isCollapsed && getSelection().containsNode(row, true);
    if (!isSelecting) navigate({ chain: openRow === row ? "" : chain.chain_id, page: pageNumber });
  });
  return row;
}

let visibleChains = [];
let rows = [];
let pageNumber = 1;
let openRow = null;

// Shows the panel of `chain`, or none, and scrolls as much of it into view as fits below its row.
async function openChain(chain) {
  const row = rows[visibleChains.indexOf(chain)] ?? null;
  if (row === openRow) return;
  body.querySelector(".opened")?.remove();
  openRow?.querySelector(".name").setAttribute("aria-expanded", false);
  openRow = row;
  if (!row) return;
  row.querySelector(".name").setAttribute("aria-expanded", true);
  const panel = createHtml("div", { class: "panel" });
  row.after(createHtml("tr", { class: "opened" }, createHtml("td", { colspan: headings.length }, panel)));
  const details = loadDetails(chain);
  const members = details.complexChainIds.map((chainId) => chainsById.get(chainId)).filter(Boolean).map(loadDetails);
  await showChain(panel, details, members.length ? members : [details]);
  if (openRow !== row || document.activeElement === filterInput) return;
  panel.scrollIntoView({ block: "nearest" });
  row.scrollIntoView({ block: "nearest" });
}

const readState = () => ({ filter: "", sort: "", page: "", chain: "", ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))) });

function render() {
  const { filter, sort, page, chain: chainId } = readState();
  if (filterInput.value !== filter) filterInput.value = filter;
  const terms = parseFilter(filter);
  const matches = selectChains(terms, sort);
  const pageCount = Math.max(Math.ceil(matches.length / ROWS_PER_PAGE), 1);
  // The open chain decides the page, so that sorting and links keep it in view.
  const openIndex = matches.indexOf(chainsById.get(chainId));
  pageNumber = openIndex < 0 ? Math.min(Math.max(parseInt(page) || 1, 1), pageCount) : Math.floor(openIndex / ROWS_PER_PAGE) + 1;
  const pageChains = matches.slice((pageNumber - 1) * ROWS_PER_PAGE, pageNumber * ROWS_PER_PAGE);
  // Unchanged rows are kept, and with them the keyboard's focus.
  if (pageChains.length !== visibleChains.length || pageChains.some((chain, index) => chain !== visibleChains[index])) {
    visibleChains = pageChains;
    rows = pageChains.map(loadDetails).map(createRow);
    body.replaceChildren(...rows);
  }
  getElement("count").textContent = formatStatus(matches.length, terms);
  for (const pager of document.querySelectorAll(".pager")) {
    pager.hidden = pageCount < 2;
    pager.querySelector(".page").textContent = `page ${pageNumber} of ${pageCount}`;
    pager.querySelector(".previous").disabled = pageNumber === 1;
    pager.querySelector(".next").disabled = pageNumber === pageCount;
  }
  openChain(matches[openIndex]);
}

// Applies `changes` to the address. Consecutive keystrokes in the filter make one history entry.
function navigate(changes) {
  const entries = Object.entries({ ...readState(), ...changes }).filter(([name, value]) => value && !(name === "page" && value === 1));
  const isFilterChange = "filter" in changes;
  const method = isFilterChange && history.state?.isFilterChange ? "replaceState" : "pushState";
  history[method]({ isFilterChange }, "", `#${new URLSearchParams(entries)}`);
  render();
}

function turnPage(step) {
  navigate({ page: pageNumber + step, chain: "" });
  getElement("controls").scrollIntoView({ block: "nearest" });
}

for (const heading of headings) {
  const { column } = heading.dataset;
  heading.addEventListener("click", () => navigate({ sort: readState().sort === column ? `-${column}` : column, page: "" }));
}
for (const button of document.querySelectorAll(".previous")) button.addEventListener("click", () => turnPage(-1));
for (const button of document.querySelectorAll(".next")) button.addEventListener("click", () => turnPage(1));
filterInput.addEventListener("input", () => navigate({ filter: filterInput.value, page: "", chain: "" }));
filterInput.addEventListener("keydown", ({ key }) => key === "Enter" && rows.length && navigate({ chain: visibleChains[0].chain_id }));
body.addEventListener("focusin", ({ target }) => target.matches(":focus-visible") && target.scrollIntoView({ block: "nearest" }));
new ResizeObserver(() => document.documentElement.style.setProperty("--header-height", `${head.offsetHeight + 4}px`)).observe(head);
addEventListener("popstate", render);

if (chains.length === 1 && !location.hash) history.replaceState(null, "", `#${new URLSearchParams({ chain: chains[0].chain_id })}`);
render();
