# Each policy under cross-entropy, at the size of the objectives sweep.
preset: quick
split: test
same_length: true
seeds: [0]
settings:
  model: {teb: true, width: 128}
  train: {objective: xe, epochs: 10, batch_size: 32, learning_rate: 0.005, max_tokens: 128}
  decode: {beam: 1, min_tokens: 0, length: 0, whole_sentences: false, consensus: 0.0}
variants:
  updown: {model.policy: updown}
  fc: {model.policy: fc}
  att: {model.policy: att}
  transformer: {model.policy: transformer}
