# `fsda adapt` with no flags but the data, on the first two shot sets of four pairs.
pairs:
  cells:
    source: cells/source.json
    shots: [cells/shots1.json, cells/shots2.json]
    test: cells/test.json
  sim2real:
    source: sim2real/source.json
    shots: [sim2real/shots1.json, sim2real/shots2.json]
    test: sim2real/test.json
  art:
    source: art/source.json
    shots: [art/shots1.json, art/shots2.json]
    test: art/test.json
  thermal:
    source: thermal/source.json
    shots: [thermal/shots1.json, thermal/shots2.json]
    test: thermal/test.json
speed: yes
methods: [source-only, asyfod]
