// Reads the console's HTML, and puts its times in the reader's zone.

const DAY = { month: "short", day: "numeric" };
const CLOCK = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const formats = Object.fromEntries(
  Object.entries({
    day: DAY,
    clock: CLOCK,
    today: { ...CLOCK, second: "2-digit" },
    thisYear: { ...DAY, ...CLOCK },
    full: { year: "numeric", ...DAY, ...CLOCK },
  }).map(([name, style]) => [name, new Intl.DateTimeFormat([], style)]),
);

export function parse(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  localiseTimes(page);
  return page;
}

export function localiseTimes(page) {
  const now = new Date();
  for (const element of page.querySelectorAll("time")) {
    const time = new Date(element.dateTime);
    const dated = time.getFullYear() === now.getFullYear() ? formats.thisYear : formats.full;
    const isToday = time.toDateString() === now.toDateString();
    element.textContent = (isToday ? formats.today : dated).format(time);
  }
  for (const part of ["day", "clock"]) {
    for (const element of page.querySelectorAll(`[data-${part}]`)) {
      element.textContent = formats[part].format(new Date(element.dataset[part]));
    }
  }
}

export function fromTemplate(id) {
  return document.importNode(document.getElementById(id).content.firstElementChild, true);
}

// An answer of the page's own, in the form of the server's.
export function flagged(tone, flag, text) {
  const line = document.createElement("p");
  const badge = Object.assign(document.createElement("span"), { className: `flag ${tone}` });
  badge.append(flag);
  line.append(badge, ` ${text}`);
  return line;
}
