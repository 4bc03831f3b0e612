// What the two shaders that find a query's neighbours share.
//
// The sources are dealt out to 1,024 buckets in rotation. buckets.wgsl keeps the closest of each bucket, and
// ranks.wgsl takes the closest of those. Sources are in spatial order, so near ones seldom share a bucket: the
// k-th nearest is lost with a chance of under k in 1,024.

struct NearestJob {
    // Some rows of a shard of sources, from a multiple of 1,024 on, and the number of the shard's first among all.
    first_row: u32,
    end_row: u32,
    shard_start: u32,
    // The neighbours of a query, and the slots that its list has.
    count: u32,
    height: u32,
    // The number that the first query has, as a row after all the sources.
    first_query: u32,
}

var<immediate> job: NearestJob;

const BUCKETS = 1024u;
const FARTHEST = -3e38f;
