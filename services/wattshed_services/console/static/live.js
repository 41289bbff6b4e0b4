// Fetches this page again every few seconds while it is in view, and patches it in. One clock
// decides whether it is out of date: the age of its oldest figure, whatever the cause.

import { patch } from "./patch.js";
import { parse, localiseTimes } from "./html.js";

const EVERY_MS = 2000;
const LEAST_PAUSE_MS = 500;
const OLD_MS = 5000;
// The console serves a page within about two seconds, even while no service answers it.
const OVERDUE_MS = 4000;
const TIMEOUT_MS = 15000;
const LOOK_MS = 250;

let timer;
let request;
let unansweredSince = null;
let hasFailed = false;
let asOf = timeOf(document, Date.now() - performance.now());

// The server gives an age and no time, so the two clocks need not agree.
function timeOf(page, sentAt) {
  const { age } = page.getElementById("freshness").dataset;
  return age === undefined ? null : sentAt - 1000 * Number(age);
}

function showAge() {
  const isOverdue = unansweredSince !== null && Date.now() - unansweredSince > OVERDUE_MS;
  const isSilent = hasFailed || isOverdue;
  const isOld = asOf !== null && Date.now() - asOf > OLD_MS;
  const isExplained = isSilent || document.querySelector("#problem .ages") !== null;
  document.getElementById("unreachable").hidden = !isSilent;
  document.getElementById("problem").hidden = isSilent;
  document.getElementById("late").hidden = !isOld || isExplained;
}

export async function refresh() {
  clearTimeout(timer);
  request?.abort();
  const mine = (request = new AbortController());
  const sentAt = Date.now();
  unansweredSince ??= sentAt;
  showAge();
  const answer = await fetchPage(mine.signal);
  if (mine !== request) return;
  hasFailed = !answer;
  unansweredSince = null;
  if (answer) show(answer, sentAt);
  showAge();
  const pause = Math.max(sentAt + EVERY_MS - Date.now(), LEAST_PAUSE_MS);
  if (!document.hidden) timer = setTimeout(refresh, pause);
}

async function fetchPage(superseded) {
  try {
    const signal = AbortSignal.any([superseded, AbortSignal.timeout(TIMEOUT_MS)]);
    const response = await fetch(location.href, { signal });
    const page = parse(await response.text());
    // A proxy's error page is no answer of ours.
    return page.getElementById("problem") && { page, isEmpty: response.status === 503 };
  } catch {
    return null;
  }
}

function show({ page, isEmpty }, sentAt) {
  const focused = document.activeElement;
  if (!isEmpty) [document.title, asOf] = [page.title, timeOf(page, sentAt)];
  // A console that has just started knows less than this page does.
  for (const id of isEmpty ? ["problem"] : ["problem", "freshness", "main"]) {
    patch(document.getElementById(id), page.getElementById(id));
  }
  if (focused !== document.activeElement) focused.focus({ preventScroll: true });
}

localiseTimes(document);
showAge();
timer = setTimeout(refresh, EVERY_MS);
setInterval(showAge, LOOK_MS);
document.addEventListener("visibilitychange", () => document.hidden || refresh());
