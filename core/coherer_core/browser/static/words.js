// Explain coherer's and the field's words where they stand, for a pointer, a finger or a keyboard.

// Each entry has the pattern of a word as the pages use it, and its meaning.
const WORDS = [
  ["frames?", "A frame is a burst of signal that a node detected. It may be only noise. A frame that decodes gives a message, so a dropped frame is not always a lost message."],
  ["messages", "A message is what a frame gives when it decodes: one transmission, such as a position report. Loss is judged by messages, and not by frames."],
  ["targets?", "A target is whatever sent a message: an aircraft, a ship or a satellite."],
  ["nodes?", "A node is one receiving station: a radio and the computer that runs coherer on it."],
  ["missions?", "A mission is a label that an operator gives to what a node captures, so that reports can be filtered by it."],
  ["SNR", "The signal-to-noise ratio says how far a burst stood above the noise. The policy snr drops the weakest frames first, which keeps the most messages."],
  ["decimate", "The policy decimate drops the frames of the targets that were heard most recently, so that every track goes on at a lower rate."],
  ["throttled?", "The policy throttle holds back weak frames before they reach the decoder, which spares a narrow link."],
  ["polic(?:y|ies)", "The policy chooses the frames that a node drops when its decoder falls behind."],
  ["spill", "The spill is a store on the node's disk. Under the policy spill, surplus frames wait there and are decoded late, in place of being dropped."],
  ["clips?", "A clip is a recording of the radio's samples for a few seconds around an emergency, the start of an overload, or a request. It is a SigMF file, with each frame's fate marked."],
  ["outbox", "The outbox holds a node's reports on its disk until central has them, so that a broken connection loses none."],
  ["tall(?:y|ies)", "A tally is one node's count, for one target and a few seconds, of the messages heard and the frames dropped."],
  ["covered", "Covered time is time for which central has the node's records. Nothing is known of the rest: the node was off, or its records have not come yet."],
  ["resolution", "The resolution is the shortest stretch of time that these figures can tell apart. Older records are kept in longer stretches."],
  ["buckets?", "Central adds its records up in buckets of time: 5 seconds for the last hours, then minutes, then hours."],
  ["blind", "A node is blind while it runs but searches no samples, as when its radio is unplugged."],
  ["overruns?", "In an overrun, the node throws samples away because it cannot search them as fast as they come."],
  ["efforts?", "The effort is how hard a node searches for weak signals: fast, balanced or max. With auto it does as much as its CPU allows."],
  ["forgone", "Forgone messages are those that the effort auto chose not to search for, against the effort max. They are not counted as lost."],
  ["DSP stage", "The DSP stage is the part of a node that searches the radio's samples for frames, and hands them to the decoder."],
  ["decoder", "The decoder is the part of a node that corrects the errors in frames, and turns them into messages."],
  ["queue", "Frames wait in the queue for the decoder. When the queue is full, the policy drops some."],
  ["capacity", "The capacity is the number of frames that the queue may hold."],
  ["(?:high|low) water", "Above high water the queue counts as overloaded, until it has drained to low water."],
  ["backlog", "The backlog is the work that waits: frames in the spill, and reports in the outbox."],
  ["ledger", "The ledger is a node's count of what became of every frame. It balances if each frame produced is decoded, rejected, dropped, unknown or pending."],
  ["produced", "Produced frames are all those that the node detected."],
  ["rejected", "Rejected frames were tried and gave no message. Most are noise."],
  ["unknown", "Unknown frames were in memory when a node crashed. They may have been decoded or lost."],
  ["95% interval", "A node measures its loss by sampling, so the figure is an estimate. The true loss lies in this interval 19 times in 20."],
  ["possibly lost", "The node was overloaded or had crashed, and central cannot tell whether the target was silent or its messages were lost."],
  ["holes?", "A hole is a time in which a target was not heard, or had no position, for longer than is usual for it."],
  ["with a position", "This is the share of the time from a target's first position to its last that lay in no hole. A pause of over 30 minutes is left out, since the target may have gone away."],
  ["only here", "No other node heard these in the period."],
  ["watch list", "The frames of the targets on a node's watch list are dropped last."],
  ["replay", "A replay plays a recording through a node, in place of a radio."],
  ["streams?", "A stream is one radio of a node that has several."],
  ["muted?", "A muted node's alerts are not sent to the webhook. The pages still list them."],
  ["webhook", "The webhook is the address to which central sends each alert, such as a chat or paging service."],
  ["dBFS", "These are decibels below the largest signal that the radio can measure."],
  ["noise floor", "The noise floor is the level of the samples when no signal is there."],
  ["clipped", "Clipped samples were too large for the radio to measure. Less gain cures that."],
  ["gain", "The gain is how much the radio amplifies before it measures. Too little hides weak signals, and too much clips strong ones."],
  ["samples", "Samples are the radio's raw measurements of the signal, up to millions a second."],
  ["spectrum", "The spectrum shows how strong the radio's input is at each frequency. A steady peak is interference."],
  ["waterfall", "A waterfall shows the spectrum over time, with the newest at the top. Brighter is stronger."],
  ["deaf", "A deaf node runs, but its radio gives it no usable samples."],
  ["uplinks?", "The uplink carries a node's reports to central, or to an MQTT broker."],
  ["downlinks?", "A downlink is one frequency on which a satellite transmits."],
  ["offset", "The offset is how far from its listed frequency a packet was received, mostly through the Doppler shift."],
  ["kt", "A knot is a nautical mile an hour, or 1.852 km/h."],
  ["lock(?:ed)?", "A station has a lock on a satellite from its first packet until its packets stop."],
  ["modes|Mode S", "Mode S is the protocol of aircraft's transponders, on 1090 MHz. It carries ADS-B."],
  ["AIS", "AIS is the protocol by which ships report their positions."],
  ["MMSI", "An MMSI is the nine-digit number of a ship's radio."],
  ["squawk", "A squawk is the four-digit code that a pilot sets. 7500, 7600 and 7700 are emergencies."],
  ["NM", "A nautical mile is 1.852 km."],
  ["UTC", "Coordinated Universal Time is the same all over the world. It is not your local time."],
];
const ANY_WORD = new RegExp(`\\b(?:${WORDS.map(([pattern]) => `(${pattern})`).join("|")})\\b`, "gi");
const UNTOUCHED = ".tag, span.time, abbr, bdi, button, code, option, summary, h1, h2, .plot-area, .plot-tip, coherer-map, script, noscript";
const HEADINGS = "th, dt"; // These explain a word again, even if the page already has.
const EVERYDAY = /^(nodes?|targets?|UTC|messages)$/i; // These are explained only once on a page.

function term(text, word, meaning) {
  const made = Object.assign(document.createElement("abbr"), { className: "term", tabIndex: 0, textContent: text });
  made.setAttribute("aria-description", meaning);
  made.dataset.word = word;
  return made;
}

// Mark the first use of each word under `root`, and each use in a heading. A link or a label keeps
// its text, and gets a question mark after it.
export function explain(root) {
  const walker = root.ownerDocument.createTreeWalker(root, NodeFilter.SHOW_TEXT), texts = [];
  const seen = new Set([...root.ownerDocument.querySelectorAll(".term")].map((each) => each.ariaDescription));
  while (walker.nextNode()) texts.push(walker.currentNode);
  for (let text of texts) {
    const parent = text.parentElement, isHeading = parent.closest(HEADINGS), link = parent.closest("a, label > span");
    if (parent.closest(UNTOUCHED) || (link?.matches("a") && !isHeading) || link?.nextElementSibling?.matches(".term")) continue;
    let done = 0;
    for (const match of text.data.matchAll(ANY_WORD)) {
      const [word] = match, [, meaning] = WORDS[match.slice(1).findIndex(Boolean)];
      if (seen.has(meaning) && (!isHeading || EVERYDAY.test(word))) continue;
      seen.add(meaning);
      if (link) {
        link.after(term("", word, meaning));
        break;
      }
      const own = text.splitText(match.index - done);
      [text, done] = [own.splitText(word.length), match.index + word.length];
      own.replaceWith(term(word, word, meaning));
    }
  }
}

const tip = Object.assign(document.createElement("div"), { className: "term-tip", role: "tooltip", hidden: true });
document.body.append(tip);

function show({ target }) {
  const word = target.closest?.(".term");
  tip.hidden = !word;
  if (!word) return;
  tip.textContent = word.getAttribute("aria-description");
  const { left, top, bottom } = word.getBoundingClientRect(), margin = 8;
  const fitsBelow = bottom + tip.offsetHeight + margin < innerHeight;
  tip.style.left = `${Math.max(Math.min(left, document.documentElement.clientWidth - tip.offsetWidth - margin), margin)}px`;
  tip.style.top = `${fitsBelow ? bottom + 4 : top - tip.offsetHeight - 4}px`;
}

addEventListener("new-words", ({ target }) => explain(target));
for (const name of ["pointerover", "focusin"]) addEventListener(name, show);
addEventListener("scroll", () => tip.hidden || show({ target: document.activeElement }), true);
addEventListener("keydown", ({ key }) => key === "Escape" && (tip.hidden = true));
