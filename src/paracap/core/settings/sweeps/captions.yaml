# The two papers' claims, for several short captions a photo.
# The schedules were tuned on Flickr8k's val photos, and each variant but the last trains for about as long.
preset: quick
split: test
seeds: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
settings:
  features: {encoder: facebook/dinov2-small, size: 168, grid: 4}
  model: {policy: fc, teb: false, width: 128, dropout: 0.1}
  train: {epochs: 8, warm_up_epochs: 5, batch_size: 64, learning_rate: 0.006, learning_rate_decay: 0.75, max_tokens: 30}
  decode: {beam: 1, min_tokens: 0, length: 0, whole_sentences: false, consensus: 0.0, max_tokens: 30}
variants:
  xe: &xe {train.objective: xe, train.epochs: 7}
  xe, TEB: {<<: *xe, model.teb: true, teb.size: 64, teb.epochs: 20}
  scst:
    train: {objective: scst, fine_tune_texts: 4500, fine_tune_rate: 0.0004, rl_weight: 1.0, samples: 3, temperature: 0.6}
  crl: &crl
    train: {objective: crl, fine_tune_texts: 4000, rl_weight: 15.0, samples: 3, temperature: 0.5, curiosity_weight: 0.019}
  crl, no curiosity: {<<: *crl, train.curiosity: false}
  crl, no warm-up: {<<: *crl, train.warm_up_epochs: 0, train.fine_tune_texts: 5400, train.rl_weight: 2.5}
pairs:
  - [crl, scst]
  - [crl, "crl, no curiosity"]
  - ["crl, no curiosity", scst]
  - ["crl, no warm-up", crl]
