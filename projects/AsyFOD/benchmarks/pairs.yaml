# The three pairs of docs/results.md, and the start, size and steps that every table shares.
weights: yolov5n.pt
size: 320
source_steps: 400
steps: 150
pairs:
  cells:
    source: cells/source.json
    shots: [cells/shots1.json, cells/shots2.json, cells/shots3.json]
    test: cells/test.json
  sim2real:
    source: sim2real/source.json
    shots: [sim2real/shots1.json, sim2real/shots2.json, sim2real/shots3.json]
    test: sim2real/test.json
  art:
    source: art/source.json
    shots: [art/shots1.json, art/shots2.json, art/shots3.json]
    test: art/test.json
