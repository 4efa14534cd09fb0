// The list of problems: filter, search, and draw one page at a time, so its length costs almost nothing.
// Text enters the document only as text nodes.
"use strict";

const PAGE_SIZE = 10;
const TONES = { fixed: "good", right: "good", broken: "bad", wrong: "bad", cut_off: "amber" };

const byId = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const { labels, problems } = JSON.parse(byId("data").textContent);
problems.forEach((problem, index) => (problem.number = index + 1));

let mark = "";
let matches = problems;
let page = 1;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function drawTurn([role, ...text]) {
  return element("span", role === "assistant" ? "turn own" : "turn", element("i", "", role), ...text);
}

function drawArm({ name, correct, remarks, turns, parts: [before, answer, after] }) {
  const tone = correct ? "good" : "bad";
  const verdict = element("b", tone, correct ? "✓ right" : "✗ wrong");
  const heading = element("p", "", element("b", "", name), verdict, element("span", "muted", remarks.join(" · ")));
  const completion = [before, answer && element("mark", tone, answer), after];
  const text = turns.length ? [...turns, ["assistant", ...completion]].map(drawTurn) : completion;
  return element("div", "arm", heading, element("pre", "", ...text));
}

function drawProblem({ number, id, source, history, question, gold, marks, arms }) {
  const heading = element(
    "p",
    "heading",
    element("b", "", `#${number}`),
    ...marks.map((name) => element("span", `pill ${TONES[name] ?? ""}`, labels[name])),
    source && element("span", "pill", source),
    gold && element("span", "gold", "gold ", element("b", "", gold)),
    element("code", "muted", id),
  );
  const attempts = element("div", "arms", ...arms.map(drawArm));
  const earlier = history.length ? element("pre", "history", ...history.map(drawTurn)) : "";
  return element("article", "card", heading, earlier, element("p", "question", question), attempts);
}

function show(wanted) {
  const pages = Math.max(1, Math.ceil(matches.length / PAGE_SIZE));
  page = Math.min(Math.max(Math.trunc(wanted) || 1, 1), pages);
  const start = (page - 1) * PAGE_SIZE;
  const shown = matches.slice(start, start + PAGE_SIZE);
  byId("list").replaceChildren(...shown.map(drawProblem));
  byId("status").textContent = shown.length
    ? `${count(start + 1)}–${count(start + shown.length)} of ${count(matches.length)}`
    : "No problem matches.";
  byId("page").value = page;
  byId("page").max = pages;
  byId("pages").textContent = count(pages);
  byId("previous").disabled = page === 1;
  byId("next").disabled = page === pages;
}

function searchText(problem) {
  if (problem.text === undefined) {
    const { id, source, history, question, gold, arms } = problem;
    const turns = [...history, ...arms.flatMap((arm) => arm.turns)].map(([, text]) => text);
    const completions = arms.map((arm) => arm.parts.join(""));
    problem.text = [id, source, question, gold, ...turns, ...completions].join("\n").toLowerCase();
  }
  return problem.text;
}

function select() {
  const query = byId("search").value.toLowerCase();
  const chosen = byId("value");
  matches = problems.filter(
    (problem) =>
      (!mark || problem.marks.includes(mark)) &&
      (!chosen?.selectedIndex || problem.value === chosen.value) &&
      (!query || searchText(problem).includes(query)),
  );
  show(1);
}

function turnTo(wanted) {
  show(wanted);
  byId("problems").scrollIntoView();
}

const buttons = byId("filters").querySelectorAll("button");
for (const button of buttons) {
  button.addEventListener("click", () => {
    mark = button.value;
    buttons.forEach((other) => other.setAttribute("aria-pressed", other === button));
    select();
  });
}
byId("search").addEventListener("input", select);
byId("value")?.addEventListener("change", select);
byId("previous").addEventListener("click", () => turnTo(page - 1));
byId("next").addEventListener("click", () => turnTo(page + 1));
byId("page").addEventListener("change", (event) => turnTo(event.target.valueAsNumber));
show(1);
