/* Finds sequential readers among a disk's reads, and predicts them. The disk's thread. */
#pragma once

#include "block/base/bytes.h"

#define LG_STREAMS 32

/* Zero it to start. */
struct lg_streams {
    struct lg_stream {
        struct lg_range span; /* of its reads so far */
        uint64_t bytes;       /* in them */
        unsigned reads;
        uint64_t ahead;  /* the end of what has been predicted */
        uint64_t window; /* how far ahead to stay; 0 until it has shown itself sequential */
        int64_t time;
    } table[LG_STREAMS];
};

/* Notes a read, and returns its stream if it belongs to one. */
struct lg_stream *lg_streams_follow(struct lg_streams *streams, struct lg_range read, int64_t now);

/* What to read ahead now, if anything: the length is 0 otherwise. It is not offered again. */
struct lg_range lg_stream_predict(struct lg_stream *stream);
/* The read found nothing, though it had been predicted: the cache cannot keep so much. */
void lg_stream_missed(struct lg_stream *stream, struct lg_range read);

/* A prediction is never longer. */
#define LG_MAX_PREDICTION (512 * LG_KIB)
