// nearwire for C++17: the functions of nearwire.h, as move-only types that throw nearwire::Error.
// That header says what each does, and which threads may call it.
//
// A type named ...View owns nothing, and lives as long as what it came from.
#pragma once

#include "nearwire/actor.hpp"
#include "nearwire/alarm.hpp"
#include "nearwire/discovery.hpp"
#include "nearwire/journal.hpp"
#include "nearwire/machine.hpp"
#include "nearwire/state.hpp"
#include "nearwire/system.hpp"
#include "nearwire/worker.hpp"
