"""Work on models, which spends no shots: training, evaluation and diagnosis."""
