"""Local Gaussian processes: kriging among the nearest rows, and learning its distance.

`neighborhoods` measures the distances among a query's neighbours, and `kriging` turns them into
weights with the help of `cholesky`. `learning` fits the covariance and a weight for each column,
which serves regression kriging. `warping` fits the richer distance of the learned-metric GP.
"""
