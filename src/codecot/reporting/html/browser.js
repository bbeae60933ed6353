// The list of tasks: which run it shows, what that is set against, the filters and the search.

const OWN_DRAFT = "draft";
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

const share = (samples, holds) => samples.filter(holds).length / samples.length;
const score = (task) => share(task.samples, isRight);
const draftScore = (task) => share(task.samples, (sample) => sample.attempts[0].right);
const allSamples = (run) => run.tasks.flatMap((task) => task.samples);

const searchTexts = new WeakMap();
function searchText(task) {
  if (!searchTexts.has(task)) {
    const parts = task.samples.flatMap((sample) => [
      sample.prompt,
      sample.message,
      ...sample.tests.map((test) => test.source),
      ...sample.attempts.flatMap((a) => [a.reasoning, a.code, a.load_error, ...a.failures.map((f) => f.message)]),
    ]);
    searchTexts.set(task, [task.id, task.unanswered, ...new Set(parts)].join("\n").toLowerCase());
  }
  return searchTexts.get(task);
}

function startBrowser(runs) {
  const [runChoice, baseline, search, list] = ["run", "baseline", "search", "task-list"].map(byId);
  const filters = [...document.querySelectorAll("input[name=filter]")];
  let rows = [];

  function offerBaselines() {
    const run = runs[runChoice.value];
    const earlier = baseline.value;
    const others = runs.flatMap((other, n) => (other !== run && other.dataset === run.dataset ? [[other.name, n]] : []));
    const knowsDrafts = allSamples(run).every((sample) => sample.attempts[0].right !== null);
    const choices = [...(knowsDrafts ? [["Its own first draft", OWN_DRAFT]] : []), ...others];
    baseline.disabled = !choices.length;
    baseline.replaceChildren(...(choices.length ? choices : [["Nothing", ""]]).map((choice) => new Option(...choice)));
    if (choices.some(([, value]) => String(value) === earlier)) baseline.value = earlier;
  }

  function listTasks() {
    const others = new Map((runs[baseline.value]?.tasks ?? []).map((task) => [task.id, task]));
    const before = (task) =>
      baseline.value === OWN_DRAFT ? draftScore(task) : others.has(task.id) ? score(others.get(task.id)) : NaN;
    const open = new Set(rows.filter((row) => row.view.open).map((row) => row.task.id));
    rows = runs[runChoice.value].tasks.map((task) => {
      // An unanswered task scores NaN, and so it is none of these.
      const change = score(task) - before(task);
      const is = { all: true, fixed: change > 0, broken: change < 0, failed: score(task) < 1 };
      const view = taskRow(task, is);
      view.open = open.has(task.id);
      view.addEventListener("toggle", () => view.open && remember(task));
      return { task, is, view };
    });
    list.replaceChildren(...rows.map((row) => row.view));
    applyFilters();
  }

  function applyFilters() {
    const wanted = search.value.trim().toLowerCase();
    const found = new Set(rows.filter((row) => !wanted || searchText(row.task).includes(wanted)));
    const filter = filters.find((input) => input.checked).value;
    for (const row of rows) row.view.hidden = !(found.has(row) && row.is[filter]);
    for (const { value } of filters) byId(`count-${value}`).textContent = [...found].filter((r) => r.is[value]).length;
    const shown = rows.filter((row) => !row.view.hidden).length;
    byId("shown").textContent = shown ? `${shown} of ${plural(rows.length, "task")}` : "No task matches.";
  }

  // The address names the task last opened, so that it can be sent to someone with the file.
  function remember(task) {
    history.replaceState(null, "", `#${new URLSearchParams({ run: runs[runChoice.value].name, task: task.id })}`);
  }

  function followAddress() {
    const address = new URLSearchParams(location.hash.slice(1));
    const number = runs.findIndex((run) => run.name === address.get("run"));
    if (number < 0) return;
    [runChoice.value, search.value, filters[0].checked] = [number, "", true];
    showRun();
    const row = rows.find(({ task }) => task.id === address.get("task"));
    if (!row) return;
    row.view.open = true;
    fillRow(row.view, row.task);
    row.view.scrollIntoView();
  }

  function showRun() {
    offerBaselines();
    listTasks();
  }

  runChoice.replaceChildren(...runs.map((run, number) => new Option(run.name, number)));
  const tries = runs.map((run) => Math.max(...run.tasks.map((task) => task.samples[0]?.attempts.length ?? 0)));
  runChoice.value = tries.indexOf(Math.max(...tries)); // the run with most to show
  runChoice.addEventListener("change", showRun);
  baseline.addEventListener("change", listTasks);
  for (const input of [search, ...filters]) input.addEventListener("input", applyFilters);
  addEventListener("hashchange", followAddress);
  byId("controls").hidden = false;
  showRun();
  followAddress();
}

unpack(byId("data").textContent).then(startBrowser, (error) => {
  byId("shown").textContent = `The tasks could not be read (${error.message}). They need a browser from 2023 or later.`;
});
