from firebase_admin import firestore, initialize_app
from firebase_functions import firestore_fn, https_fn, scheduler_fn

initialize_app()


def note(name, **fields):
    firestore.client().collection("seen").document(name).set(fields)


@firestore_fn.on_document_written(document="things/{id}")
def written(event):
    before, after = (snapshot and snapshot.to_dict() for snapshot in (event.data.before, event.data.after))
    print("python saw a thing")
    note(f"python {event.params['id']}", before=before, after=after)


@firestore_fn.on_document_created_with_auth_context(document="public/{id}")
def who(event):
    event.data.reference.collection("by").document("python").set({"type": event.auth_type, "id": event.auth_id})


@scheduler_fn.on_schedule(schedule="* * * * * *", timezone=scheduler_fn.Timezone("Asia/Tokyo"))
def tick(event):
    note("python tick", job=event.job_name, time=event.schedule_time)


@https_fn.on_call()
def greet(request):
    return "hello"
