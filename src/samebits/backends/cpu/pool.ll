; The worker pool. pool.py describes the protocol and fills in the blanks.

; task, sizes, units, grain, participants, arena bytes per participant
%Job = type { ptr, ptr, i64, i64, i64, i64 }
; next unit, end, asleep, lock; a cache line pair of its own
%Seat = type { i64, i64, i64, ptr, [12 x i64] }
; epoch, job, block, arena, seats, padding; inside, padding; busy
%Pool = type { i64, ptr, ptr, ptr, ptr, [11 x i64], i64, [15 x i64], i64 }

declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)

$prelude
$signals

; Run a job to its end. Gives -1 if a signal stopped it, and else 0 unless a fault was recorded.
define i64 @launch(ptr %pool, ptr %job, ptr %block, ptr %arena) nounwind {
entry:
  %grain.at = getelementptr %Job, ptr %job, i32 0, i32 3
  %grain = load i64, ptr %grain.at
  %participants.at = getelementptr %Job, ptr %job, i32 0, i32 4
  %participants = load i64, ptr %participants.at
  %units.at = getelementptr %Job, ptr %job, i32 0, i32 2
  %units = load i64, ptr %units.at
  %mode = call i64 @enter_default_float_mode()
  %small = icmp eq i64 %participants, 1
  br i1 %small, label %alone, label %claim
claim:
  %busy.at = getelementptr %Pool, ptr %pool, i32 0, i32 8
  %busy = atomicrmw xchg ptr %busy.at, i64 1 acquire
  %taken = icmp ne i64 %busy, 0
  br i1 %taken, label %alone, label %together
together:
  %self = call i64 @this_thread()
  store atomic i64 %self, ptr @employer monotonic, align 8
  call void @share(ptr %pool, ptr %job, ptr %block, ptr %arena, i64 %units, i64 %participants)
  store atomic i64 0, ptr %busy.at release, align 8
  br label %done
alone:
  %begin = phi i64 [0, %entry], [0, %claim], [%end, %between]
  %past = add i64 %begin, %grain
  %end = call i64 @llvm.umin.i64(i64 %past, i64 %units)
  call void @run(ptr %job, ptr %block, ptr %arena, i64 %begin, i64 %end, i64 0)
  %more = icmp ult i64 %end, %units
  br i1 %more, label %between, label %done
between:
  %stops = call i1 @must_stop(i64 0)
  br i1 %stops, label %done, label %alone
done:
  call void @restore_float_mode(i64 %mode)
  %faulted = load i64, ptr %block
  %stopped = call i1 @was_stopped()
  %outcome = select i1 %stopped, i64 -1, i64 %faulted
  ret i64 %outcome
}

; Run a stage of a launch, on as many workers as the nanoseconds expected of it are worth. A count of 0 stands
; for the launch's own units. Gives about the nanoseconds that one worker would have taken, or -1 for a signal.
define i64 @run_stage(ptr %pool, ptr %whole, ptr %task, ptr %block, ptr %arena, i64 %count, i64 %expected) nounwind {
  %launch = load %Job, ptr %whole
  %own.units = extractvalue %Job %launch, 2
  %own.grain = extractvalue %Job %launch, 3
  %most = extractvalue %Job %launch, 4
  %helper = icmp ne i64 %count, 0
  %units = select i1 %helper, i64 %count, i64 %own.units
  %share = udiv i64 %count, %most
  %eighth = lshr i64 %share, 3
  %rounded = or i64 %eighth, 255
  %pages = add i64 %rounded, 1
  %grain = select i1 %helper, i64 %pages, i64 %own.grain
  %worth = udiv i64 %expected, $least_share
  %capped = call i64 @llvm.umin.i64(i64 %worth, i64 %most)
  %participants = call i64 @llvm.umax.i64(i64 %capped, i64 1)
  %with.task = insertvalue %Job %launch, ptr %task, 0
  %with.units = insertvalue %Job %with.task, i64 %units, 2
  %with.grain = insertvalue %Job %with.units, i64 %grain, 3
  %stage = insertvalue %Job %with.grain, i64 %participants, 4
  %job = alloca %Job
  store %Job %stage, ptr %job
  %start = call i64 @now()
  call i64 @launch(ptr %pool, ptr %job, ptr %block, ptr %arena)
  %stop = call i64 @now()
  %elapsed = sub i64 %stop, %start
  ; Sharing has a cost of its own, which must not keep a small stage looking large.
  %shared = icmp ugt i64 %participants, 1
  %overhead = select i1 %shared, i64 $sharing_cost, i64 0
  %net = call i64 @llvm.usub.sat.i64(i64 %elapsed, i64 %overhead)
  %total = mul i64 %net, %participants
  %stops = call i1 @must_stop(i64 0)
  %outcome = select i1 %stops, i64 -1, i64 %total
  ret i64 %outcome
}

define internal void @run(ptr %job, ptr %block, ptr %arena, i64 %begin, i64 %end, i64 %seat) nounwind {
  %task = load ptr, ptr %job
  %sizes.at = getelementptr %Job, ptr %job, i32 0, i32 1
  %sizes = load ptr, ptr %sizes.at
  call void %task(ptr %block, ptr %sizes, ptr %arena, i64 %begin, i64 %end, i64 %seat)
  ret void
}

define internal void @share(ptr %pool, ptr %job, ptr %block, ptr %arena, i64 %units, i64 %participants) nounwind {
entry:
  %job.at = getelementptr %Pool, ptr %pool, i32 0, i32 1
  store ptr %job, ptr %job.at
  %block.at = getelementptr %Pool, ptr %pool, i32 0, i32 2
  store ptr %block, ptr %block.at
  %arena.at = getelementptr %Pool, ptr %pool, i32 0, i32 3
  store ptr %arena, ptr %arena.at
  %seats.at = getelementptr %Pool, ptr %pool, i32 0, i32 4
  %seats = load ptr, ptr %seats.at
  %grain.at = getelementptr %Job, ptr %job, i32 0, i32 3
  %grain = load i64, ptr %grain.at
  %last = sub i64 %units, 1
  %whole = udiv i64 %last, %grain
  %grains = add i64 %whole, 1
  br label %deal
deal:
  %seat = phi i64 [0, %entry], [%seat.next, %deal]
  %begin = phi i64 [0, %entry], [%end, %deal]
  %seat.next = add i64 %seat, 1
  %scaled = mul i64 %grains, %seat.next
  %dealt = udiv i64 %scaled, %participants
  %past = mul i64 %dealt, %grain
  %end = call i64 @llvm.umin.i64(i64 %past, i64 %units)
  %next.at = getelementptr %Seat, ptr %seats, i64 %seat, i32 0
  store i64 %begin, ptr %next.at
  %end.at = getelementptr %Seat, ptr %seats, i64 %seat, i32 1
  store i64 %end, ptr %end.at
  %dealing = icmp ult i64 %seat.next, %participants
  br i1 %dealing, label %deal, label %open
open:
  %closed = load atomic i64, ptr %pool monotonic, align 8
  %count = or i64 %closed, 65535
  %later = add i64 %count, 1
  %epoch = or i64 %later, %participants
  store atomic i64 %epoch, ptr %pool seq_cst, align 8
  br label %rouse
rouse:
  %sleeper = phi i64 [1, %open], [%sleeper.next, %roused]
  %asleep.at = getelementptr %Seat, ptr %seats, i64 %sleeper, i32 2
  %asleep = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  %sleeps = icmp ne i64 %asleep, 0
  br i1 %sleeps, label %wake, label %roused
wake:
  %lock.at = getelementptr %Seat, ptr %seats, i64 %sleeper, i32 3
  %lock = load ptr, ptr %lock.at
  call void @PyThread_release_lock(ptr %lock)
  br label %roused
roused:
  %sleeper.next = add i64 %sleeper, 1
  %rousing = icmp ult i64 %sleeper.next, %participants
  br i1 %rousing, label %rouse, label %help
help:
  call void @work(ptr %pool, i64 0)
  store atomic i64 %later, ptr %pool seq_cst, align 8
  %inside.at = getelementptr %Pool, ptr %pool, i32 0, i32 6
  br label %drain
drain:
  %turn = phi i64 [0, %help], [%turn.next, %linger]
  %inside = load atomic i64, ptr %inside.at seq_cst, align 8
  %empty = icmp eq i64 %inside, 0
  br i1 %empty, label %done, label %linger
linger:
  call i1 @must_stop(i64 0)
  %turn.next = call i64 @idle(i64 %turn)
  br label %drain
done:
  ret void
}

; Take grains from one's own seat, then from each of the others.
define internal void @work(ptr %pool, i64 %own) nounwind noinline {
entry:
  %job.at = getelementptr %Pool, ptr %pool, i32 0, i32 1
  %job = load ptr, ptr %job.at
  %block.at = getelementptr %Pool, ptr %pool, i32 0, i32 2
  %block = load ptr, ptr %block.at
  %arenas.at = getelementptr %Pool, ptr %pool, i32 0, i32 3
  %arenas = load ptr, ptr %arenas.at
  %seats.at = getelementptr %Pool, ptr %pool, i32 0, i32 4
  %seats = load ptr, ptr %seats.at
  %grain.at = getelementptr %Job, ptr %job, i32 0, i32 3
  %grain = load i64, ptr %grain.at
  %participants.at = getelementptr %Job, ptr %job, i32 0, i32 4
  %participants = load i64, ptr %participants.at
  %bytes.at = getelementptr %Job, ptr %job, i32 0, i32 5
  %bytes = load i64, ptr %bytes.at
  %skip = mul i64 %bytes, %own
  %arena = getelementptr i8, ptr %arenas, i64 %skip
  br label %visit
visit:
  %seat = phi i64 [%own, %entry], [%seat.next, %move]
  %next.at = getelementptr %Seat, ptr %seats, i64 %seat, i32 0
  %end.at = getelementptr %Seat, ptr %seats, i64 %seat, i32 1
  %end = load i64, ptr %end.at
  br label %look
look:
  %seen = load atomic i64, ptr %next.at monotonic, align 8
  %some = icmp ult i64 %seen, %end
  br i1 %some, label %take, label %move
take:
  %begin = atomicrmw add ptr %next.at, i64 %grain monotonic
  %got = icmp ult i64 %begin, %end
  br i1 %got, label %do, label %move
do:
  %past = add i64 %begin, %grain
  %stop = call i64 @llvm.umin.i64(i64 %past, i64 %end)
  call void @run(ptr %job, ptr %block, ptr %arena, i64 %begin, i64 %stop, i64 %own)
  %stops = call i1 @must_stop(i64 %own)
  br i1 %stops, label %done, label %look
move:
  %following = add i64 %seat, 1
  %wraps = icmp eq i64 %following, %participants
  %seat.next = select i1 %wraps, i64 0, i64 %following
  %round = icmp eq i64 %seat.next, %own
  br i1 %round, label %done, label %visit
done:
  ret void
}

; One turn of a spin. Now and then it yields, in case the thread that it waits for has no core.
define internal i64 @idle(i64 %turn) nounwind {
  %next = add i64 %turn, 1
  %phase = and i64 %next, 63
  %polite = icmp eq i64 %phase, 0
  br i1 %polite, label %yield, label %pause
yield:
  call void @yield()
  ret i64 %next
pause:
  call void @pause()
  ret i64 %next
}

define internal i1 @is_invited(i64 %epoch, i64 %seen, i64 %own) nounwind {
  %participants = and i64 %epoch, 65535
  %wanted = icmp ult i64 %own, %participants
  %new = icmp ne i64 %epoch, %seen
  %invited = and i1 %wanted, %new
  ret i1 %invited
}

; A worker's whole life.
define void @serve(ptr %pool, i64 %own) nounwind {
entry:
  call i64 @enter_default_float_mode()
  %seats.at = getelementptr %Pool, ptr %pool, i32 0, i32 4
  %seats = load ptr, ptr %seats.at
  %asleep.at = getelementptr %Seat, ptr %seats, i64 %own, i32 2
  %lock.at = getelementptr %Seat, ptr %seats, i64 %own, i32 3
  %lock = load ptr, ptr %lock.at
  %inside.at = getelementptr %Pool, ptr %pool, i32 0, i32 6
  br label %watch
watch:
  %seen = phi i64 [0, %entry], [%epoch, %leave], [%seen, %spin], [%seen, %sleep], [%seen, %retract]
  %turn = phi i64 [0, %entry], [0, %leave], [%turn.next, %spin], [0, %sleep], [0, %retract]
  %epoch = load atomic i64, ptr %pool monotonic, align 8
  %invited = call i1 @is_invited(i64 %epoch, i64 %seen, i64 %own)
  br i1 %invited, label %enter, label %spin
enter:
  atomicrmw add ptr %inside.at, i64 1 seq_cst
  %current = load atomic i64, ptr %pool seq_cst, align 8
  %open = icmp eq i64 %current, %epoch
  br i1 %open, label %help, label %leave
help:
  call void @work(ptr %pool, i64 %own)
  br label %leave
leave:
  atomicrmw sub ptr %inside.at, i64 1 seq_cst
  br label %watch
spin:
  %turn.next = call i64 @idle(i64 %turn)
  %patient = icmp ult i64 %turn.next, $spins
  br i1 %patient, label %watch, label %doze
doze:
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  %missed = load atomic i64, ptr %pool seq_cst, align 8
  %needed = call i1 @is_invited(i64 %missed, i64 %seen, i64 %own)
  br i1 %needed, label %retract, label %sleep
retract:
  %unnoticed = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  %awake = icmp ne i64 %unnoticed, 0
  br i1 %awake, label %watch, label %sleep
sleep:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %watch
}
