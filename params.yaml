# The version of this file's format.
format: 1

# What this workspace is called in MLflow and Prefect. Keep the names unique on a shared server.
names:
  # The registered model.
  model: paracap-demo
  # The MLflow experiment.
  experiment: paracap-demo
  # The prefix of this workspace's flows in Prefect.
  deployment: paracap-demo

# The split stage: where the data is, and how it is divided.
data:
  # A folder of photos and texts, a file of texts, or a demo recipe.
  path: data/demo.json
  # The photos' folder, when it is not inside data.path.
  images: null
  # The column of photos. null: found by its usual names.
  image_column: null
  # The column of texts, likewise.
  text_column: null
  # The column of splits, likewise.
  split_column: null
  # Other columns to keep with each item, such as [title, brand].
  fields: []
  # Add a field: the training text whose item's fields are most alike.
  similar_text: false
  # The encoding of any file that is not Unicode, such as cp1252.
  encoding: null
  # Fetch the photos that the data gives as URLs.
  download: false
  # Hosts at private addresses that photos may be fetched from.
  allow_hosts: []
  # Let a path in the data lead out of the photos' folder.
  allow_outside: false
  # With a larger share of bad rows, the run stops.
  max_bad_share: 0.05
  # A column whose photos stay in one split. null: the one named group.
  group: null
  # The share for validation, where the data gives no split.
  val_share: 0.1
  # The share for the final test, likewise.
  test_share: 0.1
  # Keep the training texts that have no photo, and learn from them too.
  unpaired: false
  # A word seen less often in training is never written.
  min_word_count: 5

# The features stage: the encoder that gives a grid or regions, or features made elsewhere.
features:
  # A timm or transformers NAME[@REVISION] or folder, detectron2 .yaml, TSV/npz files or module:name.
  encoder: timm/resnet18.a1_in1k@491b427b45c94c7fb0e78b5474cc919aff584bbf
  # Photos are resized to this square. null: the encoder's own.
  size: 128
  # The encoder's output is pooled to at most this many cells a side.
  grid: 7
  # A detector, or imported features: the most regions a photo.
  regions: 50
  # For detectron2 (null: the zoo's) or your module.
  weights: null
  # The detector's training set, for the manifest. null: if known.
  trained_on: null
  # For dam-att: a depth model, whose estimate joins each cell of the grid.
  depth: null

# The teb stage: a vector for each training paragraph.
teb:
  # A sentence encoder (NAME, NAME@REVISION, folder). null: Doc2Vec.
  encoder: null
  # The width of Doc2Vec's vectors.
  size: 32
  # Doc2Vec's passes over the paragraphs.
  epochs: 40
  # Doc2Vec's seed.
  seed: 0

# The train stage: the network that writes.
model:
  # pretrained, updown, another of docs/method.md, or yours as module:name.
  policy: updown
  # Predict the paragraph's vector from the photo, and read it.
  teb: true
  # The size of embeddings and hidden states.
  width: 96
  # att, updown: attention's size. null: half the width.
  attention_width: null
  # The share of units dropped in training.
  dropout: 0.0
  # The transformer's depth.
  layers: 2
  # The transformer's attention heads.
  heads: 4
  # pretrained: a SmolVLM (NAME, NAME@REVISION, folder). features.encoder must name it too.
  base: HuggingFaceTB/SmolVLM-256M-Instruct
  # pretrained: what it is asked about each photo.
  prompt: "Describe the image."
  # pretrained: the rank of its LoRA adapters.
  rank: 16
  # The policy's own settings, which docs/method.md lists.
  options: {}

# The train stage: the objective and the optimiser. The symbols are those of the CRL paper.
train:
  # xe (cross-entropy), scst, diversity, crl-paper, crl or gan.
  objective: crl
  # Add the curiosity reward. null: under the crl objectives.
  curiosity: null
  # Passes over the texts. The best is kept. 0: pretrained, untuned.
  epochs: 6
  # The metric that chooses the epoch and the decoding, on val.
  monitor: cider
  # This many of the epochs, the first, read data.unpaired's texts too.
  unpaired_epochs: 0
  # How many of those texts an epoch, in turn. null: all.
  unpaired_texts: null
  # The same seed gives the same weights on one machine.
  seed: 0
  # Begin with this registered version's weights.
  start_from: null
  # Paragraphs a step.
  batch_size: 16
  # Adam's initial learning rate.
  learning_rate: 0.005
  # Each decay multiplies it by this.
  learning_rate_decay: 0.85
  # The epochs from one decay to the next.
  decay_every: 1
  # Training texts and samples are cut here.
  max_tokens: 60
  # As decode.repeat_penalty, for samples and each epoch's score.
  repeat_penalty: 0.5
  # crl, scst, diversity, gan: the first epochs, of cross-entropy alone.
  warm_up_epochs: 4
  # scst, diversity: the learning rate after that warm-up.
  fine_tune_rate: 5e-05
  # Texts an epoch after a warm-up, at random. null: all.
  fine_tune_texts: 400
  # CRL's imitation weighs delta ** its epochs of sampling.
  imitation_decay: 0.9
  # The weight w of the reinforcement loss.
  rl_weight: 0.02
  # Paragraphs sampled a photo. crl needs two or more.
  samples: 2
  # The sampling temperature.
  temperature: 0.6
  # Weights of metrics, built in or module:name.
  reward: {bleu_4: 1.0, cider: 2.0}
  # Below 1, early words get less of a paragraph's reward.
  td_lambda: 1.0
  # Rho, the weight of the curiosity reward.
  curiosity_weight: 0.05
  # crl-paper: alpha, the weight of the AP-Net's loss.
  action_weight: 0.2
  # crl-paper: beta, the weight of the SP-Net's loss.
  state_weight: 0.8
  # pretrained: the weight of its KL divergence from the untuned model.
  kl_weight: 0.0

# The export stage: how the bundle searches for a paragraph. A change here retrains nothing.
decode:
  # The beam's width. 1 is greedy search.
  beam: 2
  # Each earlier use of a trigram divides its odds by 2 ** this.
  repeat_penalty: 0.5
  # A word that the paragraph has used has its odds divided by 2 ** this.
  echo_penalty: 0.0
  # A beam's paragraphs rank by log-probability / length ** this.
  length_penalty: 1.0
  # The longest paragraph, in words and punctuation marks.
  max_tokens: 60
  # The shortest. null: 0 or the training texts' median, whichever is better on val.
  min_tokens: 0
  # Words to aim at. 0: as the policy likes. null: the usual length, if better on val.
  length: 0
  # End on a full stop, and write no sentence twice. null: if most training texts end so.
  whole_sentences: null
  # Bias towards phrases common for similar photos, if better on val.
  consensus: 0.0
  # A model that checks each sentence against the photo, in place of the beam. null: none.
  checker: null
  # With a checker, a sentence with less support is not written.
  min_support: 0.5

# The evaluate stage. A change here retrains nothing, unless train.monitor uses the checker.
evaluate:
  # Your own metrics to log beside the built-in ones: module:name.
  metrics: []
  # The model that measures truth, here and in the gate. null: not measured.
  checker: null
  # An image-text model for retrieval and CLIPScore. null: not measured.
  judge: null

# How the work uses the machines. A change here retrains nothing.
compute:
  # auto: 16-bit products where the hardware has them, or else 8-bit in a frozen base. Or fp32.
  precision: auto
  # Processes on this machine, one a GPU. They split each batch.
  processes: 1
  # Where features, caption, fill, verify and ablate run. ray: on RAY_ADDRESS's cluster.
  engine: local

# What a shared MLflow is given. A change here retrains nothing.
mlflow:
  # Also send it the report's photos, the predictions, and your texts and file names.
  upload_data: false

# How a new version is compared with the champion. A change here retrains nothing.
gate:
  # auto: a version that passes becomes champion at once. manual: it waits for a person.
  promote: manual
  # The metric by which it must beat the champion.
  metric: cider
  # 0: it must be shown better. Else no worse by this much of the metric.
  margin: 0.0
  # A loss of this much truth must be ruled out. Such a gain can win.
  truth_margin: 5.0
  # With fewer photos to compare on, the verdict is too-few-photos.
  min_photos: 30
  # This share more of its paragraphs than of people's may repeat or break off.
  max_flawed_share: 0.05
  # Its lead over the wrong photo, as a share of the champion's.
  min_gap_share: 0.5
  # Its time for a photo, as a multiple of the champion's. Not for a slower kind of model.
  max_slowdown: 2.0

# Retraining, under `paracap up` or `paracap deploy`. A change here retrains nothing.
schedule:
  # When to look for new data. null: only if asked.
  cron: "0 2 * * *"
  # The time zone of cron, such as Europe/Paris.
  timezone: UTC
  # Look this often, in place of cron.
  interval_seconds: null
  # The data must be unchanged this long, in case it is being copied.
  settle_seconds: 60.0
  # The waits before each retry, after a temporary failure.
  retry_seconds: [30.0, 120.0, 600.0]
  # When the data changes, set train.start_from to the champion.
  warm_start: false
  # Pull from DVC's default remote first, and push to it last.
  remote: false

# `paracap serve`, which reads these as it starts. A change here retrains nothing.
serve:
  # A larger request is answered 413.
  max_request_mb: 64.0
  # A request with more photos is answered 413.
  max_photos: 64
  # A larger photo is refused before it is decoded.
  max_megapixels: 64.0
  # With this many requests in progress, the next is answered 429.
  max_requests: 64
  # How often the registry is asked where the alias is.
  poll_seconds: 2.0
