# data ─ split ─┬─ features ─┬─ train ─ export ─ evaluate ─ register
#               └─ teb ──────┘
vars:
  - paracap_workspace: 1 # The version of the workspace's format.

stages:
  split:
    desc: Read and check the data, divide it, and build the vocabulary from the training texts
    cmd: paracap stage split
    deps:
      - components/split.py
      - src/paracap/data
      - src/paracap/text
      - src/paracap/core/images.py
      - src/paracap/core/colour.py
      - ${data.path}
    params:
      - data
    outs:
      - artifacts/split

  features:
    desc: Export the encoder and run every photo through it, or import features
    cmd: paracap stage features
    deps:
      - components/features.py
      - src/paracap/encoders
      - src/paracap/export/encoder.py
      - src/paracap/encoders/detectron2.py
      - src/paracap/encoders/detectron2_converter.py
      - src/paracap/export/graphs.py
      - src/paracap/export/encoder_cache.py
      - src/paracap/inference/imported.py
      - src/paracap/inference/detectron2_worker.py
      - src/paracap/inference/encoder.py
      - src/paracap/inference/external.py
      - src/paracap/inference/manifest.py
      - src/paracap/inference/regions.py
      - src/paracap/core/images.py
      - src/paracap/core/colour.py
      - artifacts/split/photos.jsonl
    params:
      - features
    outs:
      - artifacts/encoder
      - artifacts/features

  teb:
    desc: Fit the Text Embedding Bank on the training paragraphs
    cmd: paracap stage teb
    deps:
      - components/teb.py
      - src/paracap/training/teb.py
      - src/paracap/text/words.py
      - artifacts/split/photos.jsonl
    params:
      - teb
    outs:
      - artifacts/teb.npy

  train:
    desc: Train the policy, and keep its best epoch on validation
    cmd: paracap stage train
    deps:
      - components/train.py
      - src/paracap/training
      - src/paracap/encoders/matching.py
      - src/paracap/inference/consensus.py
      - src/paracap/policies
      - src/paracap/inference
      - src/paracap/metrics
      - src/paracap/text
      - artifacts/split/photos.jsonl
      - artifacts/split/vocabulary.json
      - artifacts/features
      - artifacts/teb.npy
    params:
      - model
      - train
    outs:
      - artifacts/model

  export:
    desc: Write the ONNX bundle, and check it against PyTorch
    cmd: paracap stage export
    deps:
      - components/export.py
      - src/paracap/export
      - src/paracap/evaluation/bundle.py
      - src/paracap/metrics
      - src/paracap/text
      - src/paracap/encoders/matching.py
      - src/paracap/reporting/model_card.py
      - src/paracap/policies
      - src/paracap/inference
      - artifacts/split/photos.jsonl
      - artifacts/split/vocabulary.json
      - artifacts/encoder
      - artifacts/model
    params:
      - decode
    outs:
      - artifacts/bundle

  evaluate:
    desc: Score the bundle on val and test, beside the wrong-image control
    cmd: paracap stage evaluate
    deps:
      - components/evaluate.py
      - src/paracap/evaluation
      - src/paracap/encoders/image_text.py
      - src/paracap/data/demo
      - src/paracap/metrics
      - src/paracap/inference
      - src/paracap/text
      - artifacts/split/photos.jsonl
      - artifacts/bundle
    params:
      - evaluate
    outs:
      - reports/predictions
      - reports/details.json:
          cache: false
      - reports/control.json:
          cache: false
    metrics:
      - reports/metrics.json:
          cache: false

  # It has no outputs, so DVC's run cache can never stand in for it.
  register:
    desc: Add the bundle to MLflow's registry, with its scores
    cmd: paracap stage register
    deps:
      - components/register.py
      - artifacts/model
      - artifacts/bundle
      - reports/metrics.json
    params:
      - names

plots:
  - Validation scores:
      x: epoch
      y:
        artifacts/model/history.json: [val_cider, val_bleu_4]
      y_label: score
  - Losses:
      x: epoch
      y:
        artifacts/model/history.json: [loss, loss_xe]
      y_label: loss
  - Wrong-image control:
      template: bar_horizontal
      x: cider
      y:
        reports/control.json: scored_on
