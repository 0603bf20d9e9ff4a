// The what-if page: the start forecast of a hypothetical job, and the current backfill windows.

import { h, renderCard, renderEmptyState } from "../../shared/dom.js";
import { formatCount, formatDuration, formatNumber } from "../../shared/format.js";
import { buildUrl } from "../address.js";
import { formatMemory, renderHeading, renderWideTable } from "../parts.js";
import { renderExplanation } from "./outlook.js";

/** @type {PageRenderer<WhenPage>} */
export function renderWhenPage(page, _query, now) {
  const { answer, refusal } = page;
  const results = [
    refusal && h("p.alert", { id: "refusal" }, refusal),
    ...(answer
      ? renderExplanation(answer.sections, answer.forecast, now, formatResolvedJob(answer.job))
      : []),
  ];
  return [
    renderHeading("When would this start?"),
    h(
      "div.split.reversed",
      {},
      renderForm(page),
      h("div.card-stack", {}, results, renderBackfillWindowsCard(page)),
    ),
  ];
}

/**
 * Formats the job that was evaluated, with the defaults of the empty fields.
 * @param {ResolvedJob} job
 */
function formatResolvedJob({
  node_count,
  per_node: { gpus, cpus, memory_mb },
  limit,
  partitions,
  account,
  qos,
}) {
  const amounts = [gpus > 0 && formatCount(gpus, "GPU"), formatCount(cpus, "core"), formatMemory(memory_mb)];
  const size = `${formatCount(node_count, "node")} with ${amounts.filter(Boolean).join(", ")}`;
  const time = limit === null ? "no time limit" : `time limit ${formatDuration(limit)}`;
  return `For ${size}; ${time}; partition ${partitions.join(", ")}; account ${account}; QOS ${qos}`;
}

/** @param {WhenPage} page */
function renderForm({ has_gpus, models, gres, licenses, partitions }) {
  /** @type {(name: string, label: string, placeholder: string, options?: string[]) => Node} */
  const renderField = (name, label, placeholder, options) => {
    const listId = options && `${name}-options`;
    const suggestions =
      options &&
      h(
        "datalist",
        { id: listId },
        options.map((value) => h("option", { value })),
      );
    return h(
      "label",
      {},
      label,
      h("input", { name, placeholder, list: listId, autocomplete: "off" }),
      suggestions,
    );
  };
  const fields = [
    renderField("nodes", "Nodes", "1"),
    renderField("time", "Time limit", "4:00:00 or 4h"),
    has_gpus && renderField("gpus", "GPUs a node", "0, or 1 of a type"),
    has_gpus && renderField("model", "GPU type", "any", models),
    renderField("cpus", "Cores a node", "default"),
    renderField("memory", "Memory a node", "default, or 64G"),
    gres.length > 0 && renderField("gres", "GRES a node", `none, or ${gres[0]}:1`, gres),
    licenses.length > 0 && renderField("licenses", "Licenses", `none, or ${licenses[0]}:1`, licenses),
    renderField("partition", "Partition", "default", partitions),
    renderField("constraint", "Constraint", "none"),
    renderField("account", "Account", "default"),
    renderField("qos", "QOS", "default"),
  ];
  const note = [
    "Nothing is submitted. The job is tried as the user who runs this dashboard; ",
    h("code", {}, "slotwise when"),
    " tries it as you.",
  ];
  return h(
    "form.card",
    { id: "request" },
    h("div.fields", {}, fields),
    h("button.primary", {}, "Find out"),
    h("p.note", {}, note),
  );
}

/** @param {WhenPage} page */
function renderBackfillWindowsCard({ openings }) {
  const hasQos = openings.some(({ form }) => form.qos !== null);
  const rows = openings.map(({ form, time_limit }) => [
    form.partition,
    formatNumber(form.nodes),
    form.gpus === null ? "–" : [form.gpus, form.model && ` × ${form.model}`],
    formatNumber(form.cpus),
    form.memory,
    time_limit === null ? "any" : formatDuration(time_limit),
    ...(hasQos ? [form.qos ?? "–"] : []),
    h("a", { href: buildUrl("when", { ...form, ask: true }) }, "Try it"),
  ]);
  const sizeHeadings = [">Nodes", ">GPUs", ">Cores", ">Memory", ">Time limit"];
  const headings = ["Partition", ...sizeHeadings, ...(hasQos ? ["Needs QOS"] : []), ">Check"];
  const note = "The largest jobs that fit, with what they may have on each node";
  return renderCard(
    "Would start now",
    note,
    rows.length > 0 ? renderWideTable(headings, rows) : renderEmptyState("Nothing would start at once."),
  );
}
