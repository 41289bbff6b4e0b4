// A time that is typed into a filter is in the reader's zone, so the address names that zone.

document.addEventListener("formdata", ({ target: form, formData: given }) => {
  if (form.matches("#filter") && (given.get("since") || given.get("until"))) {
    given.set("zone", Intl.DateTimeFormat().resolvedOptions().timeZone);
    given.set("minutes_east", -new Date().getTimezoneOffset());
  }
});
