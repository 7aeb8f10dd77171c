//! Which nodes of a graph lie on every way to another. A graph gives each node's neighbours.

/// The place of each reachable node in a depth-first walk's finishing order, and that order.
pub fn finishing_order(next: &[Vec<usize>], start: usize) -> (Vec<usize>, Vec<usize>) {
    let mut order = Vec::new();
    let mut rank = vec![usize::MAX; next.len()];
    let mut is_seen = vec![false; next.len()];
    let mut path = vec![(start, 0)];
    is_seen[start] = true;
    while let Some((node, tried)) = path.pop() {
        let Some(&following) = next[node].get(tried) else {
            rank[node] = order.len();
            order.push(node);
            continue;
        };
        path.push((node, tried + 1));
        if !std::mem::replace(&mut is_seen[following], true) {
            path.push((following, 0));
        }
    }
    (rank, order)
}

/// For each node, the nearest other through which every way from `start` to it goes.
pub fn dominators(next: &[Vec<usize>], before: &[Vec<usize>], start: usize) -> Vec<Option<usize>> {
    let (rank, order) = finishing_order(next, start);
    let mut nearest = vec![None; next.len()];
    nearest[start] = Some(start);
    let mut has_changed = true;
    while std::mem::take(&mut has_changed) {
        for &node in order.iter().rev().skip(1) {
            let common = |mut first: usize, mut second: usize| {
                while first != second {
                    if rank[first] < rank[second] {
                        first = nearest[first].unwrap_or(start);
                    } else {
                        second = nearest[second].unwrap_or(start);
                    }
                }
                first
            };
            let reached = before[node]
                .iter()
                .copied()
                .filter(|&earlier| nearest[earlier].is_some());
            let found = reached.reduce(common);
            has_changed |= std::mem::replace(&mut nearest[node], found) != found;
        }
    }
    nearest[start] = None;
    nearest
}
