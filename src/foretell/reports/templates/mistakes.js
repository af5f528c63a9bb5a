// The list of mistakes. The address, such as #mistakes-3, holds the topic on show, so Back works.
"use strict";
{
  const FIRST = 25; // rows at first; laying out thousands takes seconds
  const MORE = 500; // rows for each press of the button
  const [menu, more, table] = ["topic", "more", "mistakes"].map((id) => document.getElementById(id));
  const rows = [...table.tBodies[0].rows];
  let waiting = []; // the topic's rows that are still hidden

  const reveal = (count) => {
    for (const row of waiting.splice(0, count)) row.hidden = false;
    more.hidden = !waiting.length;
    const [next, left] = [Math.min(MORE, waiting.length), waiting.length.toLocaleString("en")];
    more.textContent = next < waiting.length ? `Show ${next} more of ${left}` : `Show ${left} more`;
  };

  const showTopic = () => {
    menu.value = location.hash.replace("#mistakes-", "");
    menu.value ||= "all";
    const topic = menu.value;
    for (const row of rows) row.hidden = true;
    waiting = rows.filter((row) => topic === "all" || row.dataset.topics.split(" ").includes(topic));
    reveal(topic === "all" ? FIRST : MORE);
  };

  menu.onchange = () => {
    history.pushState(null, "", `#mistakes-${menu.value}`); // going there would take the focus away
    showTopic();
  };
  more.onclick = () => reveal(MORE);
  addEventListener("hashchange", showTopic);
  showTopic();
}
