// A plain click on one of our links becomes a history move, which Streamlit answers by drawing
// that address in the same session. Without this script the links still work, by a full reload.
document.onclick = (event) => {
  const link = event.target.closest?.("a.rb-link");
  if (!link || event.button || event.metaKey || event.ctrlKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState({}, "", link.href);
  dispatchEvent(new PopStateEvent("popstate"));
  if (!link.classList.contains("rb-stay")) {
    document.querySelector('[data-testid="stMain"]')?.scrollTo(0, 0);
  }
};
