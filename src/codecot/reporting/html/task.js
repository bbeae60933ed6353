// One task's row, and what it opens to. Text only ever enters the page as text nodes.

function element(description, ...children) {
  const [tag, ...classes] = description.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  made.append(...children.flat().filter(Boolean));
  return made;
}

const isRight = (sample) => sample.status === "passed";
const plural = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const badge = (tone, text) => element(`span.badge.${tone}`, text);
const code = (text) => element("pre", text.replace(/^\n+|\s+$/g, ""));
const fold = (title, ...children) => element("details.fold", element("summary", title), ...children);

function taskRow(task, is) {
  const [first] = task.samples;
  const isSampled = task.samples.length > 1;
  const row = element(
    "details.task",
    element(
      "summary",
      element("span.id", task.id),
      element("code.function", first?.entry_point),
      element("span.effort", first && (isSampled ? plural(task.samples.length, "sample") : effort(first))),
      element(
        "span.marks",
        is.fixed && badge("gain", isSampled ? "passed more" : "fixed"),
        is.broken && badge("warn", isSampled ? "passed less" : "broken"),
        outcome(task.samples),
      ),
    ),
  );
  row.addEventListener("toggle", () => row.open && fillRow(row, task));
  return row;
}

function effort({ attempts }) {
  const counts = ["draft", "repair"].map((kind) => [attempts.filter((a) => a.kind === kind).length, kind]);
  return counts.flatMap(([count, kind]) => (count ? [plural(count, kind)] : [])).join(", ");
}

function outcome(samples) {
  const passed = samples.filter(isRight).length;
  if (!samples.length) return badge("plain", "not answered");
  const tone = passed === samples.length ? "good" : passed ? "plain" : "bad";
  return badge(tone, samples.length > 1 ? `${passed} of ${samples.length} passed` : samples[0].status);
}

function fillRow(row, { samples, unanswered }) {
  if (row.children.length > 1) return;
  const shown = element("div");
  const show = (number) => shown.replaceChildren(...sampleView(samples[number]));
  const choice = element("select", samples.map((sample, n) => new Option(`${n + 1}: ${sample.status}`, n)));
  choice.addEventListener("change", () => show(choice.value));
  if (samples.length) show(0);
  const why = unanswered ?? (samples.length ? "" : "The run stopped before it.");
  const gap = why && element("p.note", `Not answered, and not scored. ${why}`);
  row.append(element("div.story", gap, samples.length > 1 && element("label", "Sample", choice), shown));
}

function sampleView(sample) {
  const counts = { draft: 0, repair: 0 };
  const names = sample.attempts.map(({ kind }) => `${kind === "draft" ? "Draft" : "Repair"} ${++counts[kind]}`);
  const facts = [
    ["Answer", `${names[sample.chosen]}. ${sample.reason}`],
    ["Its own tests", sample.verdict],
    ["Hidden tests", isRight(sample) ? "passed" : code(sample.message || sample.status)],
    ["Cost", sample.cost],
  ];
  return [
    element("dl.facts", facts.flatMap(([name, value]) => [element("dt", name), element("dd", value)])),
    element(
      "div.columns",
      element(
        "div",
        element("h3", "Task"),
        code(sample.prompt),
        (sample.tests.length > 0 || sample.test_exchanges.length > 0) && testsView(sample, names),
      ),
      element(
        "div",
        sample.attempts.map((_, number) => attemptView(sample, number, names)),
        fold("The answer as a whole program", code(sample.code)),
      ),
    ),
  ];
}

function testsView({ tests, attempts, test_exchanges }, names) {
  const head = element("tr", element("th", "Test"), names.map(shortHeading));
  const rows = tests.map((test, number) => {
    const about = element(
      "td",
      code(test.source),
      test.origin !== "generated" && element("p", badge("plain", test.origin)),
      test.doubt && element("p.doubt", badge("warn", "doubted"), ` ${test.doubt}`),
      test.wrong && element("p.wrong", badge("bad", "wrong"), " The canonical solution fails it."),
    );
    return element("tr", about, attempts.map((attempt) => tick(attempt.passed.includes(number))));
  });
  const table = element("div.scroll", element("table.tests", element("thead", head), element("tbody", rows)));
  return [
    element("h3", "Tests"),
    tests.length ? table : element("p.note", "The reply held no usable test."),
    ...test_exchanges.flatMap(exchangeView),
  ];
}

function shortHeading(name) {
  return element("th", Object.assign(element("abbr", name.replace(/[a-z ]/g, "")), { title: name }));
}

function tick(passed) {
  const mark = element("span", passed ? "✓" : "✗");
  mark.setAttribute("role", "img");
  mark.setAttribute("aria-label", passed ? "passed" : "failed");
  return element(`td.tick.${passed ? "good" : "bad"}`, mark);
}

function attemptView({ attempts, tests, chosen }, number, names) {
  const attempt = attempts[number];
  const failures = attempt.failures.map((failure) => failureView(failure, tests[failure.case]));
  return element(
    "article.attempt",
    element(
      "h3",
      names[number],
      attempt.parent !== null && element("span.quiet", `from ${names[attempt.parent]}`),
      number === chosen && badge("gain", "chosen"),
      attempt.undone && badge("warn", "undone"),
      attempt.exchange.cut_off && badge("warn", "cut off"),
      attempt.right !== null && badge(attempt.right ? "good" : "bad", attempt.right ? "right" : "wrong"),
    ),
    attempt.reasoning && element("p.reasoning", attempt.reasoning.trim()),
    codeView(attempt),
    attempt.undone && element("pre.undone", `Undone. ${attempt.undone}`),
    attempt.load_error && element("pre.error", attempt.load_error),
    failures.slice(0, 2),
    failures.length > 2 && fold(plural(failures.length - 2, "more error"), failures.slice(2)),
    exchangeView(attempt.exchange),
  );
}

function codeView({ code: source, diff }) {
  if (!source) return null; // its load error says so
  if (diff === null) return code(source);
  if (!diff) return element("p.note", "The code is unchanged.");
  const tags = { "+": "ins", "-": "del" };
  const lines = diff.split("\n").map((line) => element(tags[line[0]] ?? "span", line[0] === "@" ? "⋯" : line));
  return element("pre.diff", lines);
}

function failureView({ message, expected, actual }, test) {
  const source = test.source.trim();
  const lines = [source, expected !== null && `Expected: ${expected}`, actual !== null && `Actual:   ${actual}`];
  return element("pre.error", [...lines, message.replace(`\n  in: ${source}`, "")].filter(Boolean).join("\n"));
}

function exchangeView({ messages, temperature, reply, cut_off }) {
  const turns = messages.flatMap(({ role, content }) => [element("h4", role), element("pre.message", content)]);
  return [
    fold(`Prompt as sent, at temperature ${temperature}`, turns),
    fold(cut_off ? "Reply, cut off at the token limit" : reply.trim() ? "Reply" : "Reply, empty", element("pre", reply)),
  ];
}
