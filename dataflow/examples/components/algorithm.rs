//! Large-star and small-star (Kiveris and others, 2014). The two rewire the graph by turns until each
//! component is a star round its smallest vertex. A path of a million vertices takes some twenty rounds,
//! where passing labels along would take a million.

use nearwire_dataflow::{Edges, Job, List, Object, Push, Result, Sum};

/// Gives the vertices, each with the smallest in its component. `progress` gets how many have their place
/// in a star, and how many there are.
pub fn label(
    job: &mut Job,
    edges: Edges<'_>,
    progress: impl Fn(u64, u64),
) -> Result<List<u64, u64>> {
    let mut vertices = job.list().creating(|&id| id);
    let links = job.push(&vertices);
    let connect = |a, b| {
        links.send(&a, &b);
        links.send(&b, &a);
    };
    edges.execute(job, connect)?;
    job.step()?;

    let (count, mut neighbours) = (job.all_reduce(vertices.len() as u64, Sum)?, Vec::new());
    loop {
        // Each vertex hangs its larger neighbours on its smallest.
        let mut placed = 0;
        vertices.execute(|mut vertex| {
            let (id, smallest) = look_round(&vertex, &links, &mut neighbours);
            *vertex = smallest;
            placed += u64::from(smallest == id || neighbours.len() == 1);
            neighbours.iter().filter(|&&it| it > id).for_each(|it| links.send(it, &smallest));
        })?;
        job.step()?;
        let placed = job.all_reduce(placed, Sum)?;
        progress(placed, count);
        if placed == count {
            return Ok(vertices);
        }

        // Each now knows only smaller ones, and hangs them and itself on the smallest.
        vertices.execute(|vertex| {
            let (id, smallest) = look_round(&vertex, &links, &mut neighbours);
            let others = neighbours.iter().chain([&id]).filter(|&&it| it != smallest);
            others.for_each(|&other| connect(other, smallest));
        })?;
        job.step()?;
    }
}

/// Fills `neighbours`. Gives the vertex, and the smallest of it and them.
fn look_round(
    vertex: &Object<'_, u64, u64>,
    links: &Push<u64, u64>,
    neighbours: &mut Vec<u64>,
) -> (u64, u64) {
    let id = *vertex.key();
    neighbours.clear();
    neighbours.extend(links.get(vertex).iter().filter(|&&other| other != id));
    neighbours.sort_unstable();
    neighbours.dedup();
    (id, neighbours.first().map_or(id, |&first| first.min(id)))
}
