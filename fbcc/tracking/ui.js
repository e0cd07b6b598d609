// What `fbcc ui` adds to MLflow's page: views that last, a banner with the verdict, and a report that stays fresh.
(() => {
  const VIEW = "viewStateShareKey";
  const BANNER_CHARACTERS = 400;

  function readAddress() {
    const [page, query] = location.hash.split("?");
    return { page, query: new URLSearchParams(query) };
  }

  // MLflow ignores a view's columns if the address has a filter or an order, as it does after a reload or Back.
  // So the address first names only the view. Once that has loaded, it gets the user's own filter and order again.
  let usersAddress = null;

  function loadViewFirst() {
    const { page, query } = readAddress();
    usersAddress = query.has(VIEW) && query.has("orderByKey") ? location.hash : null;
    if (!query.has(VIEW)) return;
    const viewAlone = new URLSearchParams({ workflowType: "machine_learning", [VIEW]: query.get(VIEW) });
    history.replaceState(history.state, "", `${page}?${viewAlone}`);
  }

  function restoreUsersAddress() {
    const { page, query } = readAddress();
    if (!usersAddress?.startsWith(`${page}?`) || !query.has("orderByKey")) return;
    history.replaceState(history.state, "", usersAddress);
    usersAddress = null;
    dispatchEvent(new PopStateEvent("popstate", { state: history.state }));
  }

  // A search's or study's view is named after its run.
  function findRunId() {
    const { page, query } = readAddress();
    return (query.get(VIEW) ?? page.split("/runs/")[1] ?? "").match(/^[0-9a-f]{32}/)?.[0];
  }

  async function fetchWork(runId) {
    const answer = await fetch(`ajax-api/2.0/mlflow/runs/get?run_id=${runId}`);
    if (!answer.ok) return null;
    const { info, data } = (await answer.json()).run;
    const tags = Object.fromEntries(data.tags.map(({ key, value }) => [key, value]));
    if (!["search", "study"].includes(tags.kind)) return null;
    const report = `#/experiments/${info.experiment_id}/runs/${runId}/artifacts/report.html`;
    return { report, description: tags["mlflow.note.content"] ?? "" };
  }

  // Returns the opening paragraphs as plain text, without the command and the links that follow them.
  function toHeadline(description) {
    const paragraphs = description.split("\n\n").filter(text => !/^( {4}|\[|The artifact )/.test(text));
    const [first = description.trim(), ...others] = paragraphs.map(text => text.replace(/\\(.)/g, "$1"));
    let headline = first;
    while (others.length && headline.length + others[0].length < BANNER_CHARACTERS) headline += ` \u00b7 ${others.shift()}`;
    return headline;
  }

  const banner = Object.assign(document.createElement("div"), { id: "fbcc-banner", hidden: true });
  banner.style = "padding: .5rem 1rem; font: 14px/1.4 system-ui, sans-serif; background: #e8f1fa; color: #1c1c1c";
  let shownRunId;

  async function updateBanner() {
    const runId = (shownRunId = findRunId());
    const work = runId && (await fetchWork(runId));
    if (runId !== shownRunId) return;
    banner.hidden = !work;
    if (work) {
      const link = Object.assign(document.createElement("a"), { href: work.report, textContent: "Open the report" });
      banner.replaceChildren(link, `: ${toHeadline(work.description)}`);
    }
    document.getElementById("root").style.height = `calc(100% - ${banner.offsetHeight}px)`;
  }

  // The report of running work lies in a frame that cannot fetch. It asks for its next version instead.
  async function reloadReport({ data, source }) {
    const frame = [...document.querySelectorAll("iframe")].find(each => each.contentWindow === source);
    if (data !== "fbcc: reload the report" || !frame) return;
    const answer = await fetch(`get-artifact?path=report.html&run_uuid=${findRunId()}`, { cache: "no-store" });
    const page = await answer.text();
    if (answer.ok && page.trimEnd().endsWith("</html>")) frame.srcdoc = page; // MLflow may be writing it.
  }

  // On a first visit MLflow opens its assistant, which takes the room that the verdict needs.
  localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
  loadViewFirst();
  addEventListener("popstate", event => event.isTrusted && loadViewFirst());
  addEventListener("message", reloadReport);
  addEventListener("DOMContentLoaded", () => {
    document.body.prepend(banner);
    setInterval(updateBanner, 5000);
    setInterval(() => {
      restoreUsersAddress();
      if (findRunId() !== shownRunId) updateBanner();
    }, 100);
  });
})();
