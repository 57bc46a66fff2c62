# The TEB paper's comparisons: Diversity and a transformer, each with and without TEB.
# The paper gives no schedule for its transformer, so that one imitates for as long as Diversity's warm-up.
# Diversity was published on Visual Genome's bottom-up features. Name those with --set features.encoder=PATH.
preset: teb-paper
split: test
same_length: true
variants:
  Diversity: {model.teb: false}
  Diversity + TEB: {model.teb: true}
  Transformer: &transformer {model.policy: transformer, model.teb: false, train.objective: xe, train.epochs: 30}
  Transformer + TEB: {<<: *transformer, model.teb: true}
pairs:
  - [Transformer + TEB, Transformer]
