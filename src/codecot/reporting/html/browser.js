// The list of tasks. All that it shows follows from one view, which the address holds.

const OWN_DRAFT = "first-draft";
const FILTERS = ["all", "fixed", "broken", "failed"];
const byId = (id) => document.getElementById(id);

// The other half of `pack` in packing.py.
async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const json = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const entries = await new Response(json).json();
  for (const entry of entries) {
    if (entry && typeof entry === "object") for (const key of Object.keys(entry)) entry[key] = entries[entry[key]];
  }
  return entries.at(-1);
}

// A task with no answer, or with one that was not graded, scores NaN. It is then not fixed, broken or failed.
const score = (answers) => answers.reduce((sum, answer) => sum + (answer.right ?? NaN), 0) / answers.length;

const searchTexts = new WeakMap();
function searchText(task) {
  if (!searchTexts.has(task)) {
    const parts = task.samples.flatMap((sample) => [
      sample.prompt,
      sample.message,
      ...sample.tests.map((test) => test.source),
      ...sample.attempts.flatMap((a) => [a.reasoning, a.code, a.load_error, ...a.failures.map((f) => f.message)]),
    ]);
    const text = [task.id, task.difficulty, task.unanswered, ...new Set(parts)].join("\n");
    searchTexts.set(task, text.toLowerCase());
  }
  return searchTexts.get(task);
}

// A view names a run, a baseline, a filter, a search, and perhaps an open task and one of its samples.
function addressOf(view) {
  const pairs = Object.entries(view).filter(([name, value]) => value && !(name === "filter" && value === "all"));
  return `#${String(new URLSearchParams(pairs)).replaceAll("%2F", "/")}`;
}

// The nearest view to what an address asks for, and the parts of it that this report lacks.
function readAddress(hash, { runs, first }) {
  const asked = new URLSearchParams(hash.slice(1));
  const unknown = [];
  const take = (name, find) => {
    const value = asked.get(name);
    asked.delete(name);
    const found = value ? find(value) : undefined;
    if (value && found === undefined) unknown.push(`${name} “${value}”`);
    return found;
  };
  const runCalled = (name) => runs.find((run) => run.name === name) ?? runs.find((run) => run.labels.includes(name));
  const run = take("run", runCalled) ?? runs[first];
  const task = take("task", (id) => run.tasks.find((each) => each.id === id));
  const baseline = take("baseline", (name) => (name === OWN_DRAFT ? name : runCalled(name)?.name));
  const view = {
    run: run.name,
    baseline: baseline ?? run.baseline ?? OWN_DRAFT,
    filter: take("filter", (name) => FILTERS.find((each) => each === name)) ?? "all",
    search: take("search", String) ?? "",
    task: task?.id ?? "",
    sample: take("sample", (number) => (task?.samples[number - 1] ? number : undefined)) ?? "",
  };
  return { view, unknown: [...unknown, ...[...asked.keys()].map((name) => `part “${name}”`)] };
}

// What the run's tasks are set against: each task's answers, and why there are none, if so.
function baselineOf(name, run, runs) {
  if (name === OWN_DRAFT) {
    const answers = (task) => task.samples.map((sample) => sample.attempts[0]);
    const isGraded = run.tasks.every((task) => answers(task).every((draft) => draft.right !== null));
    const note = isGraded ? "" : "Without the data set, some first drafts were not graded.";
    return { name: "Its first draft", answers, note };
  }
  const other = runs.find((each) => each.name === name);
  if (other === run) return { answers: () => [], note: "The baseline is this run itself, so nothing is compared." };
  if (other.dataset !== run.dataset) {
    return { answers: () => [], note: "The baseline was graded on another data set, so nothing is compared." };
  }
  const tasks = new Map(other.tasks.map((task) => [task.id, task.samples]));
  return { name: other.name, answers: (task) => tasks.get(task.id) ?? [], note: "" };
}

function startBrowser(report) {
  const { runs } = report;
  const [runChoice, baselineChoice, search, list] = ["run", "baseline", "search", "task-list"].map(byId);
  let view = {};
  let rows = [];
  let baseline;
  let listed; // the run and the baseline that `rows` were made for
  let isTyping = false;

  const isFound = (row, text) => !text.trim() || searchText(row.task).includes(text.trim().toLowerCase());
  const matches = (row, { filter, search }) => row.is[filter] && isFound(row, search);
  const openRow = () => rows.find((row) => row.task.id === view.task);

  function listTasks({ run: name, baseline: against }) {
    if (listed?.name === name && listed.against === against) return;
    listed = { name, against };
    const run = runs.find((each) => each.name === name);
    baseline = baselineOf(against, run, runs);
    rows = run.tasks.map((task) => {
      const change = score(task.samples) - score(baseline.answers(task));
      const is = { all: true, fixed: change > 0, broken: change < 0, failed: score(task.samples) < 1 };
      const row = { task, is, node: taskRow(task, is) };
      row.node.firstChild.addEventListener("click", (event) => toggle(event, row));
      return row;
    });
    list.replaceChildren(...rows.map((row) => row.node));
  }

  function show(wanted) {
    listTasks(wanted);
    view = wanted;
    [runChoice.value, baselineChoice.value] = [view.run, view.baseline];
    if (search.value !== view.search) search.value = view.search;
    const found = rows.filter((row) => isFound(row, view.search));
    for (const filter of FILTERS) {
      byId(`filter-${filter}`).checked = filter === view.filter;
      byId(`count-${filter}`).textContent = found.filter((row) => row.is[filter]).length;
    }
    for (const row of rows) {
      const isOpen = row.task.id === view.task;
      row.node.hidden = !isOpen && !matches(row, view);
      row.node.open = isOpen;
      row.node.querySelector(".story")?.remove();
      if (isOpen) row.node.append(story(row.task, view, baseline, chooseSample));
    }
    const shown = rows.filter((row) => !row.node.hidden).length;
    const count = shown ? `Showing ${shown} of ${rows.length}.` : "No task matches.";
    byId("shown").textContent = `${count} ${baseline.note}`.trim();
    byId("unknown").hidden = true;
  }

  // Each change is a step for Back, but the keys of one search make a single step.
  function change(changes) {
    const wanted = { ...view, ...changes };
    listTasks(wanted);
    const open = rows.find((row) => row.task.id === wanted.task);
    if (!open || !("task" in changes || matches(open, wanted))) wanted.task = "";
    if (!wanted.task || !open.task.samples[wanted.sample - 1]) wanted.sample = "";
    show(wanted);
    history[isTyping && "search" in changes ? "replaceState" : "pushState"](null, "", addressOf(view));
    isTyping = "search" in changes;
  }

  // One task is open at a time, so that the address tells the whole view. The row stays where it was on the screen.
  function toggle(event, { task, node }) {
    event.preventDefault();
    const top = node.getBoundingClientRect().top;
    change({ task: node.open ? "" : task.id, sample: "" });
    scrollBy(0, node.getBoundingClientRect().top - top);
  }

  function chooseSample(sample) {
    change({ task: view.task, sample });
    list.querySelector(".story select").focus();
  }

  function followAddress() {
    const hash = byId(location.hash.slice(1))?.matches("section") ? "" : location.hash;
    const { view: wanted, unknown } = readAddress(hash, report);
    show(wanted);
    isTyping = false;
    if (!hash) return;
    const notice = byId("unknown");
    notice.hidden = !unknown.length;
    notice.textContent = `This report has no ${unknown.join(" and no ")}, which the link names. It shows ${view.run}.`;
    const row = !unknown.length && openRow();
    if (row) goTo(row.node, row.node.firstChild);
    else goTo(byId("tasks"), byId("tasks").contains(document.activeElement) ? document.activeElement : byId("tasks"));
  }

  function goTo(place, focused) {
    focused.focus({ preventScroll: true });
    place.scrollIntoView();
  }

  // A link to a section only scrolls, so that the address keeps the view.
  function followLink(event) {
    const hash = event.target.closest("a")?.hash;
    if (!hash || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    const section = byId(hash.slice(1));
    if (section) return goTo(section, section);
    history.pushState(null, "", addressOf(readAddress(hash, report).view));
    followAddress();
  }

  const options = () => runs.map((run) => new Option(run.name, run.name));
  runChoice.replaceChildren(...options());
  baselineChoice.replaceChildren(new Option("Its own first draft", OWN_DRAFT), ...options());
  runChoice.addEventListener("change", () => change({ run: runChoice.value }));
  baselineChoice.addEventListener("change", () => change({ baseline: baselineChoice.value }));
  search.addEventListener("input", () => change({ search: search.value }));
  for (const filter of FILTERS) byId(`filter-${filter}`).addEventListener("change", () => change({ filter }));
  addEventListener("click", followLink);
  addEventListener("hashchange", followAddress);
  byId("controls").hidden = false;
  followAddress();
}

unpack(byId("data").textContent).then(startBrowser, (error) => {
  byId("shown").textContent = `The tasks could not be read (${error.message}). They need a browser from 2023 or later.`;
});
