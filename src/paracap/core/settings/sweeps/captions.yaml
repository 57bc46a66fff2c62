# The CRL paper's claim, that it needs no warm-up and still ends ahead, for several short captions a photo.
preset: quick
split: test
settings:
  model: {policy: updown, teb: true, width: 128, dropout: 0.1}
  train: {batch_size: 64, learning_rate: 0.006, learning_rate_decay: 0.75, max_tokens: 30}
  decode: {beam: 1, min_tokens: 0, length: 0, whole_sentences: false, consensus: 0.0, max_tokens: 30}
variants:
  xe: &xe {train.objective: xe, train.epochs: 8}
  scst:
    train: {objective: scst, warm_up_epochs: 8, epochs: 12, fine_tune_rate: 0.0002, rl_weight: 1.0, samples: 1, temperature: 1.0}
  crl: &crl {train.objective: crl, train.epochs: 5, train.rl_weight: 5.0, train.temperature: 0.7}
  xe, beam 2: {<<: *xe, decode.beam: 2}
  crl, beam 2: {<<: *crl, decode.beam: 2}
pairs:
  - [crl, scst]
  - ["crl, beam 2", "xe, beam 2"]
