// The browser's half of address.py. It runs after each draw, with `view` set by the server.
// Without it the links still work, by a full reload.
const memory = (window.recallboard ??= {});
const main = () => document.querySelector('[data-testid="stMain"]');

function canonical(address) {
  const url = new URL(address, location.href);
  const given = new URLSearchParams([...url.searchParams].filter(([, value]) => value));
  given.sort();
  return `${url.pathname.replace(/leaderboard$/, "")}?${given}`;
}

// Streamlit answers a history move by drawing that address in the same session.
function visit(address, { replace = false, stay = false } = {}) {
  const same = canonical(address) === canonical(location.href);
  const url = new URL(address, location.href);
  // The server would take the same request for a redraw, and keep the defaults that it chose.
  if (canonical(address) === canonical(view.asked)) url.searchParams.set("afresh", view.draw);
  memory.drawn = null;
  history[replace || same ? "replaceState" : "pushState"]({}, "", url);
  dispatchEvent(new PopStateEvent("popstate"));
  if (!stay) main()?.scrollTo(0, 0);
}

document.onclick = (event) => {
  const link = event.target.closest?.("a.rb-link");
  if (!link || event.button || event.metaKey || event.ctrlKey || event.shiftKey) return;
  event.preventDefault();
  // A click without a pointer came from the keyboard.
  memory.pressed = event.detail ? null : link.textContent;
  visit(link.href, { stay: link.classList.contains("rb-stay") });
};

// The second half of a double click could land on the next case's button.
memory.once ??= (event) => {
  if (event.detail > 1 && event.target.closest?.('[data-testid^="stBaseButton"]')) event.stopPropagation();
};
document.addEventListener("click", memory.once, { capture: true });

// Back and Forward do not leave the field being typed in, so its text would never be sent.
document.oninput = ({ target }) => (memory.typing = main().contains(target) && target);
memory.sendFirst ??= (event) => {
  if (event.navigationType !== "traverse" || memory.typing !== document.activeElement) return;
  memory.typing.blur();
  if (!event.cancelable) return;
  event.preventDefault();
  memory.drawn = null;
  setTimeout(() => navigation.traverseTo(event.destination.key), 500);
};
window.navigation?.addEventListener("navigate", memory.sendFirst);

// A chart's point holds the address of its cases.
document.onpointerover = (event) => {
  const chart = event.target.closest?.(".js-plotly-plot");
  if (!chart?.on) return;
  if (chart.followPoint) chart.removeListener("plotly_click", chart.followPoint);
  chart.followPoint = ({ points: [point] }) => point?.customdata && visit(point.customdata);
  chart.on("plotly_click", chart.followPoint);
};

// A redraw replaces the link that was pressed, which would send Tab back to the top.
function restoreFocus() {
  const links = [...main().querySelectorAll("a.rb-stay, .rb-pager a")];
  const again = links.find((link) => link.textContent === memory.pressed);
  (again ?? main().querySelector("h1"))?.focus({ preventScroll: true });
  memory.pressed = null;
}

// An error that the last draw did not have is brought into view.
function showNewError() {
  const errors = [...main().querySelectorAll(".rb-notice.rb-bad")];
  errors.find((each) => !memory.errors?.includes(each.textContent))?.scrollIntoView({ block: "nearest" });
  memory.errors = errors.map((each) => each.textContent);
}

if ([view.asked, view.shown, view.settled].map(canonical).includes(canonical(location.href))) {
  history.replaceState({}, "", view.settled);
  if (view.move.id && view.move.id !== memory.moved) {
    memory.moved = view.move.id;
    visit(view.move.to, { replace: view.move.replace });
  } else {
    memory.drawn = location.href;
    requestAnimationFrame(showNewError);
    if (memory.pressed) requestAnimationFrame(restoreFocus);
  }
}
