# Each objective, and TEB and curiosity on and off, at a size for a laptop.
# Search is greedy and has no shortest length, as in the papers, so each row has xe at its own length beside it.
preset: quick
split: test
same_length: true
settings:
  model: {policy: updown, teb: true, width: 128}
  train: {epochs: 10, batch_size: 32, learning_rate: 0.005, max_tokens: 128}
  decode: {beam: 1, min_tokens: 0, length: 0, whole_sentences: false, consensus: 0.0}
variants:
  xe: {train.objective: xe}
  xe, no TEB: {train.objective: xe, model.teb: false}
  scst: &scst
    train: {objective: scst, warm_up_epochs: 10, epochs: 13, fine_tune_rate: 0.0002, samples: 1, temperature: 1.0}
  diversity: {<<: *scst, train.objective: diversity}
  crl-paper:
    train: {objective: crl-paper, samples: 1, temperature: 1.0, rl_weight: 1.0, curiosity_weight: 1.0}
  crl: {train.objective: crl}
  crl, no curiosity: {train.objective: crl, train.curiosity: false}
pairs:
  - [crl, "crl, no curiosity"]
  - [crl, scst]
