"use strict";
const field = (id) => document.getElementById(id);
const AXES = ["version", "exporter", "mode", "provider"];

// A check that runs no file has no provider, and belongs to all of them.
const fits = (element, axis) => [element.dataset[axis] ?? field(axis).value, ""].includes(field(axis).value);
const isChosen = (element) => AXES.every((axis) => fits(element, axis));
const isNamed = (element) => element.dataset.case.toLowerCase().includes(field("case").value.toLowerCase());

function filter() {
  const showsIdle = field("idle").checked || ["exporter", "provider"].some((axis) => field(axis).value);
  for (const cell of document.querySelectorAll("#grid [data-exporter]")) {
    cell.hidden = !isChosen(cell) || ("idle" in cell.dataset && !showsIdle);
  }
  for (const row of document.querySelectorAll("#grid tbody tr")) {
    const cells = [...row.querySelectorAll("td[data-status]:not([hidden])")];
    const isEmpty = !cells.length && AXES.every((axis) => !field(axis).value) && !field("status").value;
    row.hidden = !isNamed(row) || !(isEmpty || cells.some((cell) => fits(cell, "status")));
  }
  for (const result of document.querySelectorAll(".result")) {
    result.hidden = !isNamed(result) || !isChosen(result) || !fits(result, "status");
  }
}

function reveal() {
  const result = field(location.hash.slice(1));
  if (result) result.open = true;
}

field("filters").addEventListener("input", filter);
field("filters").addEventListener("submit", (event) => event.preventDefault());
addEventListener("hashchange", reveal);
filter();
reveal();
