/* Room that the caller of berth_ep_run_into offers for outputs whose shape it does not know. */
#ifndef BERTH_ORT_OFFER_H
#define BERTH_ORT_OFFER_H

#include "ort/api.h"

/* Those of one call. Only the call's own thread sees them, so under ORT_PARALLEL outputs are
 * copied. */
typedef struct berth_ort_offers berth_ort_offers;

/* If there is an offer for the output `name`, checks that `tensor` fits and replaces `data` with
 * the offer's address. `offers` and `name` may be NULL. In a model that `has_foreign_nodes`, an
 * offer that overlaps an input is left to be filled after the run. */
OrtStatus *berth_ort_offer_take(const berth_ort_offers *offers, const char *name,
                                bool has_foreign_nodes, const OrtValue *tensor, void **data);

#endif
