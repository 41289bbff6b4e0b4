// Says what came of a request whose dialog is gone. Each request has a notice of its own.

import { fromTemplate } from "./html.js";

const SUCCESS_MS = 8000;

// All but a plain success stays until it is dismissed.
export function announce(answer, notice = fromTemplate("notice")) {
  notice.querySelector(".answer").replaceChildren(...answer);
  document.getElementById("notices").append(notice);
  if (notice.querySelector(".good") && !notice.querySelector(".warning")) {
    setTimeout(() => notice.remove(), SUCCESS_MS);
  }
  return notice;
}

document.addEventListener("click", ({ target }) => {
  if (target.matches(".notice [data-dismisses]")) target.closest(".notice").remove();
});
