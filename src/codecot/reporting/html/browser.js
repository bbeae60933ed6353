// The list of tasks, and the page's address. The address holds the list's view and the place that is on the screen.

const OWN_DRAFT = "first-draft";
const FILTERS = ["all", "fixed", "broken", "failed"];
const PLACES = "section[id], .place";
const byId = (id) => document.getElementById(id);
const isShown = (node) => !node.parentNode.closest("details:not([open])");
const topOf = (node) => node.getBoundingClientRect().top;

// The other half of `_pack` in contents.py.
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
// With the view that the page starts with, a place's address is just its id.
function addressOf(view, place, report) {
  if (JSON.stringify(view) === JSON.stringify(readAddress("", report).view)) return `#${place.id}`;
  const unsaid = { filter: "all", at: "tasks" };
  const pairs = Object.entries({ ...view, at: place.id }).filter(([name, value]) => value && value !== unsaid[name]);
  return `#${String(new URLSearchParams(pairs)).replaceAll("%2F", "/")}`;
}

// The nearest view and place to what an address asks for, and the parts of it that this report lacks.
function readAddress(hash, { runs, first }) {
  const asked = new URLSearchParams(hash.includes("=") ? hash.slice(1) : `at=${hash.slice(1) || "answer"}`);
  const unknown = [];
  const take = (name, find, called = name) => {
    const value = asked.get(name);
    asked.delete(name);
    const found = value ? find(value) : undefined;
    if (value && found === undefined) unknown.push(`${called} “${value}”`);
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
  const place = take("at", (id) => (byId(id)?.matches(PLACES) ? byId(id) : undefined), "section") ?? byId("tasks");
  return { view, place, unknown: [...unknown, ...[...asked.keys()].map((name) => `part “${name}”`)] };
}

// What the run's tasks are set against: each task's answers, and why there are none, if so.
function baselineOf(name, run, runs) {
  if (name === OWN_DRAFT) {
    const answers = (task) => task.samples.map((sample) => sample.attempts[0]);
    const isGraded = run.tasks.every((task) => answers(task).every((draft) => draft.right !== null));
    const note = isGraded ? "" : "Without the data set, some first drafts were not graded.";
    return { name: "its first draft", answers, note };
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
  let place;
  let rows = [];
  let baseline;
  let listed; // the run and the baseline that `rows` were made for
  let isTyping = false;
  let scrolling;

  const isFound = (row, text) => !text.trim() || searchText(row.task).includes(text.trim().toLowerCase());
  const matches = (row, { filter, search }) => row.is[filter] && isFound(row, search);
  const openRow = () => rows.find((row) => row.task.id === view.task);

  function listTasks({ run: name, baseline: against }) {
    if (listed?.name === name && listed.against === against) return;
    listed = { name, against };
    const run = runs.find((each) => each.name === name);
    baseline = baselineOf(against, run, runs);
    // With several samples, a task that passes 4 of 10 where the baseline passes 5 is not "broken".
    const isSampled = run.tasks.some((task) => task.samples.length > 1 || baseline.answers(task).length > 1);
    const words = isSampled ? ["all", "passed more", "passed less", "not always passed"] : FILTERS;
    FILTERS.forEach((filter, number) => (byId(`name-${filter}`).textContent = words[number]));
    rows = run.tasks.map((task) => {
      const change = score(task.samples) - score(baseline.answers(task));
      const is = { all: true, fixed: change > 0, broken: change < 0, failed: score(task.samples) < 1 };
      const row = { task, is, node: taskRow(task, is.fixed && words[1], is.broken && words[2]) };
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
    const about = [
      `Showing ${shown} of the ${rows.length} tasks of ${view.run}`,
      baseline.name && `against ${baseline.name}`,
      view.filter !== "all" && `only those ${byId(`name-${view.filter}`).textContent}`,
      view.search && `with “${view.search}”`,
    ];
    const { recipe } = runs.find((each) => each.name === view.run);
    const status = shown ? `${about.filter(Boolean).join(", ")}. The run's recipe is ${recipe}.` : "No task matches.";
    byId("shown").textContent = `${status} ${baseline.note}`.trim();
    byId("unknown").hidden = true;
  }

  // Each step of the history also keeps how far its place was scrolled, so that Back returns to the same spot.
  function record(how = "replaceState") {
    clearTimeout(scrolling);
    history[how]({ top: topOf(place) }, "", addressOf(view, place, report));
  }

  // Each change is a step for Back, but the keys of one search make a single step.
  function change(changes) {
    followScroll();
    const wanted = { ...view, ...changes };
    listTasks(wanted);
    const open = rows.find((row) => row.task.id === wanted.task);
    if (!open || !("task" in changes || matches(open, wanted))) wanted.task = "";
    if (!wanted.task || !open.task.samples[wanted.sample - 1]) wanted.sample = "";
    show(wanted);
    place = byId("tasks");
    record(isTyping && "search" in changes ? "replaceState" : "pushState");
    isTyping = "search" in changes;
  }

  // One task is open at a time, so that the address tells the whole view. The row stays where it was on the screen.
  function toggle(event, { task, node }) {
    event.preventDefault();
    const top = topOf(node);
    change({ task: node.open ? "" : task.id, sample: "" });
    scrollBy(0, topOf(node) - top);
    record();
  }

  function chooseSample(sample) {
    change({ task: view.task, sample });
    list.querySelector(".story select").focus();
  }

  function followAddress() {
    const asked = readAddress(location.hash, report);
    show(asked.view);
    isTyping = false;
    const notice = byId("unknown");
    notice.hidden = !asked.unknown.length;
    notice.textContent = `This report has no ${asked.unknown.join(" and no ")}, which the link names. It shows ${view.run}.`;
    place = notice.hidden ? asked.place : byId("tasks");
    place.closest("details")?.setAttribute("open", "");
    const target = (notice.hidden && place.id === "tasks" && openRow()?.node) || place;
    const isFocused = target.matches("section") && target.contains(document.activeElement);
    if (!isFocused) (target.querySelector(":scope > summary") ?? target).focus({ preventScroll: true });
    if (history.state) scrollBy(0, topOf(place) - history.state.top);
    else if (place.id === "answer") scrollTo(0, 0);
    else target.scrollIntoView();
  }

  // The place stays while its heading is on the screen. Then it is the highest heading there, or the last above.
  function followScroll() {
    const above = [...document.querySelectorAll(PLACES)].filter((each) => isShown(each) && topOf(each) < innerHeight / 2);
    if (!isShown(place) || topOf(place) < -1 || topOf(place) > innerHeight) place = above.find((each) => topOf(each) > -1) ?? above.at(-1);
    record();
  }

  // A link to a place keeps the view, and opening a fold puts it in the address.
  function followClick(event) {
    const hash = event.target.closest("a")?.hash;
    const opened = event.target.closest(".place:not([open]) > summary")?.parentNode;
    if (hash && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
      event.preventDefault();
      followScroll();
      const asked = readAddress(hash, report);
      history.pushState(null, "", addressOf(hash.includes("=") ? asked.view : view, asked.place, report));
      followAddress();
    } else if (opened) {
      place = opened;
      record();
    }
  }

  const options = () => runs.map((run) => new Option(run.name, run.name));
  runChoice.replaceChildren(...options());
  baselineChoice.replaceChildren(new Option("Its own first draft", OWN_DRAFT), ...options());
  runChoice.addEventListener("change", () => change({ run: runChoice.value }));
  baselineChoice.addEventListener("change", () => change({ baseline: baselineChoice.value }));
  search.addEventListener("input", () => change({ search: search.value }));
  for (const filter of FILTERS) byId(`filter-${filter}`).addEventListener("change", () => change({ filter }));
  history.scrollRestoration = "manual";
  addEventListener("click", followClick);
  addEventListener("popstate", followAddress);
  addEventListener("scroll", () => {
    clearTimeout(scrolling);
    scrolling = setTimeout(followScroll, 150);
  });
  byId("controls").hidden = false;
  followAddress();
}

// Paper has no folds to open.
addEventListener("beforeprint", () => {
  const shut = document.querySelectorAll(".more:not([open])");
  shut.forEach((each) => (each.open = true));
  addEventListener("afterprint", () => shut.forEach((each) => (each.open = false)), { once: true });
});

unpack(byId("data").textContent).then(startBrowser, (error) => {
  byId("shown").textContent = `The tasks could not be read (${error.message}). They need a browser from 2023 or later.`;
});
