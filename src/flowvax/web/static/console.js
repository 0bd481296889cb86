// Keyboard shortcuts, row selection and live status. Every page also works without this file.
// An element with `data-key` is pressed, or focused if it is a field, by that key or sequence.
"use strict";

const POLL_INTERVAL_MS = 15_000;
const DEFERRED_LOAD_DELAY_MS = 300; // paging through incidents starts no slow query
const NOTICE_PARAMETERS = ["batch", "undone"];
const ROW_STEPS = { j: 1, k: -1 };
const TEXT_FIELDS = "input:not([type=checkbox]), select";

let keyPrefix = "";
let isSubmitting = false;

const listRows = () => [...document.querySelectorAll("[data-row]")];
const getCurrentRow = () => document.querySelector("[data-row].current");
const getCheckbox = (row) => row?.querySelector("input[type=checkbox]");
const listCheckboxes = () => listRows().map(getCheckbox).filter(Boolean);
const countSelected = () => listCheckboxes().filter((checkbox) => checkbox.checked).length;

function focusRow(index) {
  const rows = listRows();
  const row = rows[Math.max(0, Math.min(index, rows.length - 1))];
  if (!row) return;
  setCurrentRow(row);
  row.querySelector("a.title").focus({ preventScroll: true });
  row.scrollIntoView({ block: "nearest" });
}

function setCurrentRow(row) {
  getCurrentRow()?.classList.remove("current");
  row.classList.add("current");
  showSelection();
}

function showSelection() {
  const status = document.getElementById("selection-status");
  if (!status) return;
  const count = countSelected();
  const hint = getCurrentRow() ? "For the marked row" : "Select rows first";
  status.textContent = count ? `${count} selected` : hint;
  const selectAll = document.getElementById("select-all");
  selectAll.checked = count === listCheckboxes().length;
  selectAll.indeterminate = count > 0 && !selectAll.checked;
  for (const button of status.parentElement.querySelectorAll("button:not([hidden])")) {
    button.disabled = !count && !getCurrentRow();
  }
}

function leaveField(field) {
  field.blur();
  getCurrentRow()?.querySelector("a.title").focus();
}

// Returns whether `key` is a shortcut on this page.
function runShortcut(key) {
  if (key in ROW_STEPS && listRows().length) {
    const index = listRows().indexOf(getCurrentRow());
    focusRow(index < 0 ? 0 : index + ROW_STEPS[key]);
    return true;
  }
  if (key === "x" && getCheckbox(getCurrentRow())) {
    getCheckbox(getCurrentRow()).click();
    return true;
  }
  const elements = [...document.querySelectorAll("[data-key]")];
  const element = elements.find((each) => each.dataset.key === key && !each.closest("[hidden]"));
  if (element?.matches(TEXT_FIELDS)) {
    element.focus();
    element.select?.();
  } else {
    element?.click();
  }
  return Boolean(element);
}

function handleKeydown(event) {
  const hasModifier = event.metaKey || event.ctrlKey !== event.altKey; // AltGr sets both
  if (hasModifier || event.isComposing || document.querySelector("dialog[open]")) return;
  if (event.target.matches(TEXT_FIELDS)) {
    const isVerdictField = event.target.form?.id === "verdict-form";
    if (event.key === "Escape" || (event.key === "Enter" && isVerdictField)) {
      event.preventDefault();
      leaveField(event.target);
    }
    return;
  }
  // A held key must not give a verdict to one incident after another.
  if (event.repeat && !(event.key in ROW_STEPS)) return;
  const key = keyPrefix + event.key;
  keyPrefix = key === "g" ? "g " : "";
  if (runShortcut(key)) event.preventDefault();
}

function handleSubmit(event) {
  const form = event.target;
  if (form.method !== "post") return;
  if (isSubmitting) {
    event.preventDefault();
    return;
  }
  isSubmitting = true;
  const row = getCurrentRow();
  if (!form.contains(row)) return;
  if (!countSelected()) getCheckbox(row)?.click();
  // Where the rows with a verdict leave the list, the next row then has the first one's index.
  const firstIndex = listCheckboxes().findIndex((checkbox) => checkbox.checked);
  const index = firstIndex < 0 ? listRows().indexOf(row) : firstIndex;
  const step = event.submitter.name === "verdict" && "keepsRows" in form.dataset ? 1 : 0;
  form.elements.next.value = `${form.elements.next.value.split("#")[0]}#row-${index + step}`;
}

function handleChange(event) {
  if (event.target.id === "select-all") {
    for (const checkbox of listCheckboxes()) checkbox.checked = event.target.checked;
  }
  showSelection();
}

function handleFocus(event) {
  const row = event.target.closest("[data-row]");
  if (row) setCurrentRow(row);
}

async function pollStatus() {
  if (document.hidden) return;
  const response = await fetch("/status.json").catch(() => null);
  const status = response?.ok ? await response.json() : { sensor: "Disconnected", tone: "bad" };
  const indicator = document.getElementById("sensor-status");
  indicator.textContent = status.sensor;
  indicator.className = `status tone-${status.tone}`;
  const notice = document.getElementById("new-incidents");
  if (notice && status.to_review > Number(notice.dataset.count)) notice.hidden = false;
}

// Replaces the section that holds `link` with the same section of the linked page.
async function loadDeferredSection(link) {
  const section = link.closest("section");
  const response = await fetch(link.href).catch(() => null);
  if (!response?.ok) return;
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  section.replaceWith(page.getElementById(section.id));
}

// Drops empty filters, and what a reload or a copied address should not repeat.
function tidyAddress() {
  const parameters = [...new URLSearchParams(location.search)].filter(
    ([name, value]) => value && !NOTICE_PARAMETERS.includes(name),
  );
  const query = parameters.length ? `?${new URLSearchParams(parameters)}` : "";
  history.replaceState(null, "", location.pathname + query);
}

function initializePage() {
  const rowMatch = location.hash.match(/^#row-(\d+)$/);
  tidyAddress();
  if (rowMatch) focusRow(Number(rowMatch[1]));
  showSelection();
  const filters = document.querySelector(".more-filters");
  if (filters && matchMedia("(max-width: 44rem)").matches) filters.open = false;
  const shortcuts = document.getElementById("shortcuts");
  document.getElementById("show-shortcuts").addEventListener("click", () => shortcuts.showModal());
  document.addEventListener("keydown", handleKeydown);
  document.addEventListener("submit", handleSubmit);
  document.addEventListener("change", handleChange);
  document.addEventListener("focusin", handleFocus);
  for (const link of document.querySelectorAll("[data-deferred]")) {
    setTimeout(loadDeferredSection, DEFERRED_LOAD_DELAY_MS, link);
  }
  setInterval(pollStatus, POLL_INTERVAL_MS);
}

document.documentElement.classList.add("has-script");
document.addEventListener("DOMContentLoaded", initializePage);
// The Back button can restore a page whose form was already submitted.
addEventListener("pageshow", () => (isSubmitting = false));
